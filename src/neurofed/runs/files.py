"""The names of what the aggregator writes into a run folder, and a site into its own."""

from pathlib import Path

RESULTS_FORMAT = 1

MODEL = "model.safetensors"
RESULTS = "results.json"
REPORT = "report.html"
COMPARISON = "comparison.json"
RUNS = "runs"
METRICS = "metrics.jsonl"
STATUS = "status.json"
CHECKPOINT = "checkpoint.safetensors"
AUDIT = "audit.jsonl"
LOCK = ".aggregator.lock"
# Made by the admin, to have the aggregator stop waiting, or end the run.
PROCEED = ".proceed"
FINISH = ".finish"
# The one site of a comparison's pooled and site-alone runs.
BASELINE_SITE = "alone"

LOCAL_STATE = Path("local_state")
UNMASKED = "unmasked.jsonl"
LEDGER = "ledger.json"
BUDGET = "budget.safetensors"
