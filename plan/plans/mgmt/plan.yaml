# mgmt: predict MGMT methylation from up to four MRI sequences. docs/plan.md explains every setting.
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
    # With fewer patients than this at all sites together, no training rounds are run. The model
    # is then the linear classifier that is computed in one step from the sites' statistics.
    rounds_need_patients: 200
    strategy:
      name: fedadam
      server_lr: 0.005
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
  template: src.neurofed.federation.loader.MgmtLoader
  settings:
    label: MGMT
    classes: [unmethylated, methylated]
    # Columns of the label sheet that the model uses in addition to the scans.
    # For example: {age: {usual: 50, spread: 15}, sex: {values: [female, male]}}
    covariates: {}
    # auto: five-fold cross-validation for fewer than 200 patients, and otherwise one test set.
    folds: auto
    validation_share: 0.15
    test_share: 0.2
    volumes:
      volume_size: [128, 128, 32]
      focus: tumour

task_runner:
  template: src.neurofed.federation.runner.MgmtRunner
  settings:
    task: mgmt
    seed: 0
    model:
      backbone: efficientnet_b3.ra2_in1k
      taps: [blocks.2.2.bn2, blocks.3.0.bn2, blocks.4.1.bn2]
      # To fine-tune the pretrained backbone too, name the first layer to train, such as blocks.2.2.
      train_from: null
      projected_features: 9
      head: discriminant_lstm
      lstm_units: 8
      dropout: 0.2
      fusion: mean
    training:
      feature_noise: 0.8
      lr: 0.001
      backbone_lr: 0.00001
      local_epochs: 1
      batch_size: 16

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
