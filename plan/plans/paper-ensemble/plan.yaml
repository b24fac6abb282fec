# paper-ensemble: the method of Islam, Reza, Kaosar and Parvez. docs/papers.md lists what differs.
# This file must be the same at the aggregator and at every hospital (site).
# A hospital's own settings go in site.yaml.

aggregator:
  template: src.neurofed.federation.aggregator.Aggregator
  settings:
    format: 4
    masking: false
    rounds_to_train: 5
    strategy:
      name: fedavg
    keep: last
    best_metric: accuracy
    simulated_sites: 50
    run_folder: run
    init_state_path: save/init.pbuf
    best_state_path: save/best.pbuf
    last_state_path: save/last.pbuf

data_loader:
  template: src.neurofed.federation.loader.SliceLoader
  settings:
    classes: [notumor, tumor]
    merge:
      tumor: [glioma, meningioma, pituitary]
    split_folders: false
    validation_share: 0
    test_share: 0.3
    validate_on_test: true
    group_near_copies: false

task_runner:
  template: src.neurofed.federation.runner.SliceRunner
  settings:
    seed: 0
    model:
      backbone: densenet121+vgg19+inceptionv3
      combine: average
      taps: [last]
      train_from: all
      image_size: 224
      mirror: false
      pooling: flatten
      head: dense
      dense_units: [1024]
      dropout: 0.5
    training:
      optimizer: adam
      lr: 0.00001
      backbone_lr: 0.00001
      lr_decay: none
      local_epochs: 1
      batch_size: 16
      label_smoothing: 0
      balance: class_weights
      augment: true

network:
  settings:
    agg_addr: localhost
    agg_port: 50051
    use_tls: true
    require_client_auth: true

collaborator:
  template: src.neurofed.federation.collaborator.Collaborator

assigner:
  template: src.neurofed.federation.aggregator.Assigner

compression_pipeline:
  template: src.neurofed.federation.pipeline.Pipeline
