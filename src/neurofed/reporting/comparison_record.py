"""From a comparison's run folders to its record."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from ..errors import NeurofedError
from ..evaluation.comparison import summarise
from ..runs.files import BASELINE_SITE, RESULTS_FORMAT
from ..runs.results import read_results


def comparison_record(
    rows: Mapping[str, Sequence[Path]], seeds: Sequence[int], metric: str, as_given: bool
) -> dict[str, Any]:
    """A row has a run for each seed."""
    results = {run: read_results(run) for row in rows.values() for run in row}
    scored = "test_as_given" if as_given else "test"
    figure = {run: getattr(result, scored).metric(metric) for run, result in results.items()}
    if undefined := [run for run, value in figure.items() if value is None]:
        raise NeurofedError(f"The test cases of {undefined[0]} give no {metric}. Add cases.")
    scores = {name: [figure[run] for run in row] for name, row in rows.items()}
    summary, caveats = summarise(scores, metric != "loss"), []
    for entry, row in zip(summary["rows"], rows.values(), strict=True):
        first = results[row[0]]
        entry["runs"] = [{run.name: figure[run]} for run in row]
        entry["federated"] = first.sites[0].name != BASELINE_SITE
        entry["seconds"] = fmean(results[run].seconds for run in row)
        caveats += first.caveats
        if privacy := first.privacy:
            entry["privacy"] = privacy.as_json()
            caveats.append(f"{entry['name']} spent epsilon {privacy.epsilon:.3g} a {privacy.unit}.")
    return summary | {
        "format": RESULTS_FORMAT,
        "synthetic": any(result.synthetic for result in results.values()),
        "metric": metric,
        "scored": scored,
        "seeds": list(seeds),
        "caveats": list(dict.fromkeys(caveats)),
    }
