# paper-glioma: the method of Sharma et al. docs/papers.md lists what differs.
# This file must be the same at the aggregator and at every hospital (site).
# A hospital's own settings go in site.yaml.

aggregator:
  template: src.neurofed.federation.aggregator.Aggregator
  settings:
    format: 4
    masking: false
    rounds_to_train: 10
    strategy:
      name: fedavg
    site_fraction: 1
    keep: best
    best_metric: accuracy
    simulated_sites: 5
    run_folder: run
    init_state_path: save/init.pbuf
    best_state_path: save/best.pbuf
    last_state_path: save/last.pbuf

data_loader:
  template: src.neurofed.federation.loader.SliceLoader
  settings:
    classes: [glioma, notumor]
    leave_out: [meningioma, pituitary]
    most_per_class: 1621
    split_folders: false
    validation_share: 0
    test_share: 0.2
    validate_on_test: true
    group_near_copies: false

task_runner:
  template: src.neurofed.federation.runner.SliceRunner
  settings:
    seed: 0
    model:
      backbone: mobilenetv2
      taps: [last]
      train_from: all
      image_size: 224
      mirror: false
      pooling: mean
      head: dense
      dense_units: []
      dropout: 0
    training:
      optimizer: adam
      lr: 0.001
      backbone_lr: 0.001
      lr_decay: none
      local_epochs: 10
      batch_size: 32
      label_smoothing: 0
      balance: none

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
