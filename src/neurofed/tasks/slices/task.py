"""The slices task. What needs torch is imported when it is called for."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ...datasets.cases import Case, LabelledFile, labels_of
from ...datasets.contents import holds_only_images
from ...datasets.exclusions import NOT_A_SCAN
from ...datasets.findings import Findings
from ...datasets.seen import Seen
from ...datasets.survey import Survey
from ...errors import NeurofedError, listing
from ...reporting.check_report import contact_sheet_for
from ...runs.schema import Evaluation
from ..base import Predictions, SimulatedData, SiteData, Source, Study, Task
from .check import check_images
from .folders import UNUSED, class_names, find_labelled, regroup
from .guide import describe_images
from .phantoms import write_slices
from .settings import SliceMetadata, SlicePlan
from .survey import NO_SCANS, as_planned, survey_images

if TYPE_CHECKING:
    from ...training.device_model import AnyDeviceModel
    from .classifier import Classifier


class SlicesTask(Task[SlicePlan]):
    """Classifies 2D images, whose folders name their classes."""

    plan_type, metadata_type, usual_plan = SlicePlan, SliceMetadata, "slices"
    card = Path(__file__).with_name("card.md")
    companion_suffixes = ("-patients.csv",)

    def metadata(self) -> SliceMetadata:
        runner = self.plan.runner
        return SliceMetadata(classes=self.plan.data.classes, seed=runner.seed, model=runner.model)

    @staticmethod
    def model_type() -> "type[Classifier]":
        from .classifier import Classifier

        return Classifier

    def site_data(self, model: "AnyDeviceModel", cohort: Sequence[Case], cache: Path) -> SiteData:
        from .site_data import SliceData

        return SliceData(cast("Classifier", model), self.plan.runner.training, cohort, cache)

    @staticmethod
    def recognises(folder: Path) -> bool:
        return holds_only_images(folder)

    def survey(self, source: Source) -> Survey:
        return _survey(_find(source), self.plan, source)

    def count(self, source: Source) -> int:
        return len(labels_of(as_planned(_find(source), self.plan.data), self.plan.data.classes))

    def simulated_data(self, source: Source, study: Study) -> SimulatedData:
        if study.names_columns:
            raise NeurofedError("Class folders have no label sheet, so no columns to name.")
        source.display.show("Reading images")
        files = _find(source)
        if len(classes := class_names(regroup(files, self.plan.data))) < 2:
            raise NeurofedError(
                f"{source.folder} has one class folder, {classes[0]}, and training needs two or "
                "more. If the classes are inside it, give that folder as the data."
            )
        plan = self.plan.with_settings({"classes": classes})
        return SimulatedData(plan, _survey(files, plan, source))

    def draw_phantoms(self, source: Source, study: Study) -> None:
        write_slices(source.folder, seed=self.plan.runner.seed)

    def data_guide(self) -> str:
        return describe_images(self.plan)

    def check(self, source: Source, out: Path, jobs: int | None) -> Findings:
        with contact_sheet_for(source.folder, out) as sheet:
            return check_images(source.folder, self.plan, sheet.add, source.display.show)

    @staticmethod
    def predict(
        model: "AnyDeviceModel", source: Source, out: Path | None, explain: bool
    ) -> Predictions:
        from .sheets import predict_images

        return predict_images(cast("Classifier", model), source, out, explain)

    @staticmethod
    def evaluate(
        model: "AnyDeviceModel", source: Source, seen: Seen, sheet: Path | None
    ) -> Evaluation:
        from .evaluating import evaluate

        return evaluate(cast("Classifier", model), source, seen, sheet)

    @staticmethod
    def export(model: "AnyDeviceModel", path: Path) -> None:
        from .exporting import export_program

        export_program(cast("Classifier", model), path)


def _survey(files: Sequence[LabelledFile], plan: SlicePlan, source: Source) -> Survey:
    seen = survey_images(files, plan.data, found := Findings())
    found.show(source.display)
    source.excluded[NOT_A_SCAN] += len(found.faults[NO_SCANS])
    return seen


def _find(source: Source) -> list[LabelledFile]:
    files, unused = find_labelled(source.folder)
    if unused:
        source.display.note(listing(f"{UNUSED}:", unused))
    return files
