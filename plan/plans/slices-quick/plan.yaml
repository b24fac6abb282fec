# slices-quick: classify 2D MRI slices with a small, fast backbone. docs/plan.md explains each setting.
# This file must be the same at the aggregator and at every hospital (site).
# A hospital's own settings go in site.yaml.

aggregator:
  template: src.neurofed.federation.aggregator.Aggregator
  settings:
    format: 4
    # Secure aggregation: the aggregator reads only totals over three or more sites. With fewer
    # sites, set it to false. docs/privacy.md says what the aggregator can then learn.
    masking: true
    rounds_to_train: 30
    strategy:
      name: fedavg
      momentum: 0.8
    patience:
      quorum: 0.6
      silence_seconds: 120
    best_metric: macro_f1
    min_cases_shown: 10
    run_folder: run
    init_state_path: save/init.pbuf
    best_state_path: save/best.pbuf
    last_state_path: save/last.pbuf

data_loader:
  template: src.neurofed.federation.loader.SliceLoader
  settings:
    classes: [glioma, meningioma, notumor, pituitary]
    validation_share: 0.1
    test_share: 0.15

task_runner:
  template: src.neurofed.federation.runner.SliceRunner
  settings:
    seed: 0
    model:
      backbone: mobilenetv2_100.ra_in1k
      taps: ["blocks.[34].*.bn2"]
      train_from: null
      image_size: 128
      mirror: true
      hidden_units: 256
      dropout: 0.2
    training:
      ridge_penalty: 0.05
      optimizer: adam
      lr: 0.001
      backbone_lr: 0.00001
      local_epochs: 2
      batch_size: 64
      label_smoothing: 0.05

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
