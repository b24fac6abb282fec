"""A trained model, for predictions and for external validation."""

import glob
import os
from contextlib import ExitStack
from os import PathLike
from pathlib import Path

from ..datasets.seen import find_seen
from ..datasets.synthetic import is_synthetic
from ..errors import NeurofedError
from ..files import require_apart, write_json
from ..outputs import OutputSet, create_output_directory, replace_output
from ..reporting.progress import ProgressDisplay
from ..reporting.report import write_evaluation
from ..runs.schema import Evaluation, provenance
from ..runs.verdict import with_verdict
from ..settings.site import read_site_settings
from ..tasks.base import EXPLANATIONS_SUFFIX, Predictions, Source
from ..tasks.registry import open_model, task_of_model

AnyPath = str | PathLike[str]


def existing(path: AnyPath) -> Path:
    if not (found := Path(path).expanduser()).exists():
        raise NeurofedError(f"{found} does not exist.")
    return found


class Model:
    """A model file, opened on a device. Like the commands, it obeys `site.yaml`."""

    def __init__(self, path: AnyPath, device: str | None = None) -> None:
        self._path, self._device = existing(path), device
        self._opened = open_model(self._path, read_site_settings(device))
        self._task, metadata = task_of_model(self._opened.metadata), self._opened.metadata
        self.classes: list[str] = metadata.classes
        self.threshold: float | None = metadata.cut
        self.synthetic: bool = metadata.synthetic

    def _source(self, data: AnyPath, labels: AnyPath | None, display: ProgressDisplay) -> Source:
        site = read_site_settings(self._device, existing(labels) if labels else None)
        return Source(existing(data), site, display)

    def predict(
        self,
        data: AnyPath,
        *,
        labels: AnyPath | None = None,
        out: AnyPath | None = None,
        explain: bool = False,
    ) -> Predictions:
        """Score raw files: an image, a case's folder, or a folder of either."""
        with ProgressDisplay() as display:
            source = self._source(data, labels, display)
            if not out:
                return self._task.predict(self._opened, source, None, explain)
            sheet, suffixes = Path(out).expanduser(), [*self._task.companion_suffixes]
            if explain:
                require_apart(source.folder, sheet.with_name(sheet.stem + EXPLANATIONS_SUFFIX))
                suffixes.append(EXPLANATIONS_SUFFIX)
            companions = [glob.escape(sheet.stem + suffix) for suffix in suffixes]
            label_sheet = source.site.labels.sheet
            outputs = OutputSet(
                sheet, "predictions", companions, [label_sheet] if label_sheet else []
            )
            with outputs.replace() as staging_directory:
                staged_sheet = staging_directory / sheet.name
                rows = self._task.predict(self._opened, source, staged_sheet, explain)
        rows.summary = rows.summary.replace(
            f"{staging_directory}{os.sep}", str(sheet).removesuffix(sheet.name)
        )
        return rows

    def evaluate(
        self,
        data: AnyPath,
        *,
        labels: AnyPath | None = None,
        training: AnyPath | None = None,
        out: AnyPath | None = None,
        report: AnyPath | None = None,
        examples: AnyPath | None = None,
    ) -> Evaluation:
        """Test the model on labelled data, without what it is known to have been trained on."""
        json_path, report_path, examples_directory = (
            Path(path).expanduser() if path else None for path in (out, report, examples)
        )
        if json_path and report_path and json_path.resolve() == report_path.resolve():
            raise NeurofedError(
                f"{json_path} is the path of both the JSON file and the report. End --out in "
                ".json, or choose another --report."
            )
        if not existing(data).is_dir():
            raise NeurofedError(f"{data} is not a folder.")
        with ExitStack() as stack:
            staged_examples = staged_json = staged_report = None
            if examples_directory:
                require_apart(existing(data), examples_directory)
                staged_examples = stack.enter_context(
                    create_output_directory(examples_directory, 0o700)
                )
            if report_path:
                staged_report = stack.enter_context(replace_output(report_path, "report"))
            if json_path:
                staged_json = stack.enter_context(replace_output(json_path, "evaluation"))
            results = self._compute_evaluation(data, labels, training, staged_examples)
            if staged_json:
                write_json(staged_json, results.as_json())
            if staged_report:
                write_evaluation(results, staged_report)
        return results

    def _compute_evaluation(
        self, data: AnyPath, labels: AnyPath | None, training: AnyPath | None, sheet: Path | None
    ) -> Evaluation:
        seen = find_seen(
            self._opened.stored.digest(),
            self._path,
            existing(training) if training else None,
            self._opened.metadata.get_lineage().ancestors,
        )
        with ProgressDisplay() as display:
            source = self._source(data, labels, display)
            found = self._task.evaluate(self._opened, source, seen, sheet)
        facts = provenance() | {"kind": "external", "excluded": +source.excluded}
        facts["synthetic"] = self.synthetic or is_synthetic(source.folder)
        facts["calibration"] = self._opened.metadata.calibration
        return with_verdict(Evaluation.model_validate(found.as_json() | facts))


def load(path: AnyPath, device: str | None = None) -> Model:
    """Open a model file. `device` is `auto`, `cpu`, `cuda` or `cuda:N`."""
    return Model(path, device)
