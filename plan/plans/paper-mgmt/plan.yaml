# paper-mgmt: the method of Atef, Abdul Salam and Abdelsalam. docs/mgmt.md lists what differs.
# This file must be the same at the aggregator and at every hospital (site).
# A hospital's own settings go in site.yaml.

aggregator:
  template: src.neurofed.federation.aggregator.Aggregator
  settings:
    format: 4
    masking: false
    rounds_to_train: 300
    strategy:
      name: fedadam
      server_lr: 0.001
    patience:
      quorum: 0.6
      silence_seconds: 120
    best_metric: accuracy
    min_cases_shown: 10
    simulated_sites: 10
    run_folder: run
    init_state_path: save/init.pbuf
    best_state_path: save/best.pbuf
    last_state_path: save/last.pbuf

data_loader:
  template: src.neurofed.federation.loader.MgmtLoader
  settings:
    validation_share: 0.1
    test_share: 0.13
    complete_cases_only: true
    volumes:
      volume_size: [128, 128, 64]
      crop_to_head: false
      scaling: min_max
      skull_stripped: true

task_runner:
  template: src.neurofed.federation.runner.MgmtRunner
  settings:
    task: mgmt
    seed: 0
    model:
      backbone: efficientnet_b3.ra2_in1k
      taps: [bn2]
      train_from: all
      pooling: mean
      skip_empty_slices: false
      head: paper
      lstm_units: 150
      lstm_dropout: 0.2
      dropout: 0.4
      fusion: paper
    training:
      optimizer: adam
      lr: 0.001
      backbone_lr: 0.001
      lr_decay: none
      local_epochs: 1
      batch_size: 9
      label_smoothing: 0
      balance: augment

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
