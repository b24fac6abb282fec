# slices-private: classify 2D MRI slices with differential privacy. See docs/privacy.md.
# This file must be the same at the aggregator and at every hospital (site).
# A hospital's own settings go in site.yaml.

aggregator:
  template: src.neurofed.federation.aggregator.Aggregator
  settings:
    format: 4
    # Secure aggregation: the aggregator reads only totals over three or more sites. With fewer
    # sites, set it to false. docs/privacy.md says what the aggregator can then learn.
    masking: true
    rounds_to_train: 60
    strategy:
      name: fedavg
      momentum: 0.9
    patience:
      quorum: 0.6
      silence_seconds: 120
    min_cases_shown: 10
    run_folder: run
    init_state_path: save/init.pbuf
    best_state_path: save/best.pbuf
    last_state_path: save/last.pbuf

data_loader:
  template: src.neurofed.federation.loader.SliceLoader
  settings:
    classes: [glioma, meningioma, notumor, pituitary]
    test_share: 0.15

task_runner:
  template: src.neurofed.federation.runner.SliceRunner
  settings:
    seed: 0
    privacy:
      epsilon: 3
      delta: 0.00001
      step_size: 0.5
      scaling_share: 0.15
    model:
      backbone: vit_small_patch14_dinov2.lvd142m
      taps: ["blocks.[56].mlp.act"]
      train_from: null
      image_size: 224
      mirror: true
      pooling: lesion
      frozen_bfloat16: true
      # With differential privacy only the linear layer is trained, so the hidden layer is unused.
      hidden_units: 1
    training:
      local_epochs: 1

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
