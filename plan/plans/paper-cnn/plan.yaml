# paper-cnn: the method of Ay, Ekinci and Garip. docs/papers.md lists what differs.
# This file must be the same at the aggregator and at every hospital (site).
# A hospital's own settings go in site.yaml.

aggregator:
  template: src.neurofed.federation.aggregator.Aggregator
  settings:
    # Format 3 allows settings for strategies other than the one named, so all four can be compared.
    format: 3
    masking: false
    rounds_to_train: 10
    strategy:
      name: fedavg
      # For q-fedavg.
      q: 0.2
      lipschitz: 10
      # For dp-fedavg. This noise is too small for a useful privacy guarantee: see the run's epsilon.
      clip_norm: 3
      noise_multiplier: 0.001
    keep: last
    simulated_sites: 3
    simulated_server: share
    run_folder: run
    init_state_path: save/init.pbuf
    best_state_path: save/best.pbuf
    last_state_path: save/last.pbuf

data_loader:
  template: src.neurofed.federation.loader.SliceLoader
  settings:
    classes: [glioma, meningioma, notumor, pituitary]
    validation_share: 0
    test_share: 0.2
    validate_on_test: true
    group_near_copies: false

task_runner:
  template: src.neurofed.federation.runner.SliceRunner
  settings:
    seed: 0
    model:
      backbone: small_cnn
      taps: [last]
      train_from: all
      image_size: 128
      mirror: false
      pooling: flatten
      head: dense
      dense_units: [128, 64]
      dropout: 0
    training:
      optimizer: adam
      lr: 0.0001
      backbone_lr: 0.0001
      lr_decay: none
      local_epochs: 5
      batch_size: 8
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
