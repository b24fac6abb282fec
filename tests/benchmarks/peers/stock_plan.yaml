# OpenFL's usual settings, without the third task in which a site also scores its own model.
aggregator:
  template: openfl.component.Aggregator
  settings:
    rounds_to_train: 20
    db_store_rounds: 2
    init_state_path: save/init.pbuf
    best_state_path: save/best.pbuf
    last_state_path: save/last.pbuf
    persist_checkpoint: true
    persistent_db_path: local_state/tensor.db
collaborator:
  template: openfl.component.Collaborator
  settings: {opt_treatment: RESET, use_delta_updates: false, db_store_rounds: 1}
data_loader:
  template: src.stock.Loader
  settings: {}
task_runner:
  template: src.stock.Runner
  settings: {backbone: $backbone}
assigner:
  template: openfl.component.RandomGroupedAssigner
  settings:
    task_groups:
      - {name: learning, percentage: 1.0, tasks: [aggregated_model_validation, train]}
tasks:
  settings: {}
  aggregated_model_validation:
    function: validate_task
    kwargs: {apply: global, metrics: [accuracy]}
  train:
    function: train_task
    kwargs: {epochs: 1, metrics: [loss]}
compression_pipeline:
  template: openfl.pipelines.NoCompressionPipeline
  settings: {}
network:
  template: openfl.federation.Network
  settings:
    agg_addr: localhost
    agg_port: $port
    use_tls: true
    require_client_auth: true
    client_reconnect_interval: 5
