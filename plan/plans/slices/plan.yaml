# slices: classify 2D MRI slices. docs/plan.md explains every setting.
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
    # Training stops after this many rounds in a row that do not improve on the validation set.
    stop_after: 4
    strategy:
      name: fedavg
      momentum: 0.8
    patience:
      quorum: 0.6
      silence_seconds: 120
    keep: significant
    best_metric: loss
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
    # Similar images that have no patient folder may be of one patient, so keep them in one split.
    group_similar: true

task_runner:
  template: src.neurofed.federation.runner.SliceRunner
  settings:
    seed: 0
    model:
      backbone: vit_small_patch14_dinov2.lvd142m
      taps: ["blocks.[56].mlp.act"]
      train_from: null
      image_size: 224
      mirror: true
      pooling: lesion
      frozen_bfloat16: true
      hidden_units: 32
      dropout: 0.2
    training:
      ridge_penalty: auto
      optimizer: adam
      lr: 0.0003
      backbone_lr: 0.00001
      local_epochs: 1
      batch_size: 64
      label_smoothing: 0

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
