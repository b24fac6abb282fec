"""The volumes task. What needs torch is imported when it is called for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ...datasets.cases import Case
from ...datasets.contents import is_dicom
from ...datasets.findings import Findings
from ...datasets.seen import Seen
from ...datasets.survey import Survey
from ...errors import NeurofedError
from ...files import walk
from ...grouping import grouped
from ...imaging.nifti import nifti_stem
from ...imaging.sequences import SEQUENCES
from ...reporting.check_report import contact_sheet_for
from ...runs.schema import Evaluation
from ...settings.endpoint import Endpoint
from ..base import Predictions, SimulatedData, SiteData, Source, Study, Task
from .check import check_cases
from .endpoints import endpoint_settings, names_mgmt
from .guide import describe_cases
from .hospitals import name_sites
from .intake import cases_in
from .labels import find_sheet, read_column
from .matching import find_labelled_cases
from .phantoms import Cohort, write_cohort
from .prepared_files import write_prepared
from .settings import VolumeMetadata, VolumePlan
from .survey import survey_cases

if TYPE_CHECKING:
    from ...training.device_model import AnyDeviceModel
    from .scorer import CaseScorer

PHANTOM_CASES, PHANTOM_PIXELS = 48, 64


class VolumesTask(Task[VolumePlan]):
    """Predicts a column of a label sheet from up to four MRI sequences."""

    plan_type, metadata_type, usual_plan = VolumePlan, VolumeMetadata, "mgmt"
    card = Path(__file__).with_name("card.md")
    companion_suffixes = ("-details.csv",)

    def metadata(self) -> VolumeMetadata:
        data = self.plan.data.model_dump(include={*Endpoint.model_fields, "volumes"})
        runner = self.plan.runner.model_dump(include={"seed", "model"})
        return VolumeMetadata.model_validate(data | runner | {"task": self.plan.task_name})

    @staticmethod
    def model_type() -> "type[CaseScorer]":
        from .scorer import CaseScorer

        return CaseScorer

    def site_data(self, model: "AnyDeviceModel", cohort: Sequence[Case], cache: Path) -> SiteData:
        from .site_data import VolumeData

        return VolumeData(cast("CaseScorer", model), self.plan, cohort, cache)

    @staticmethod
    def recognises(folder: Path) -> bool:
        return any(nifti_stem(path) or is_dicom(path) for path in map(Path, walk(folder)))

    def survey(self, source: Source) -> Survey:
        labelled = find_labelled_cases(source, self.plan.data)
        return survey_cases(labelled, self.plan.data, source)

    def count(self, source: Source) -> int:
        return len(find_labelled_cases(source, self.plan.data))

    def simulated_data(self, source: Source, study: Study) -> SimulatedData:
        sheet, display = source.site.labels, source.display
        if study.label and names_mgmt(study.label):
            sheet = sheet.model_copy(update={"label_column": study.label})
            source = replace(source, site=source.site.model_copy(update={"labels": sheet}))
        path = sheet.sheet or find_sheet(source.folder, sheet.encoding)
        endpoint = endpoint_settings(path, sheet, self.plan.data, study.label, study.covariates)
        plan = self.plan.with_settings(endpoint)
        plan = plan.with_settings({"task": plan.task_name})
        said = read_column(path, sheet, study.hospital) if study.hospital else None
        labelled, sites = find_labelled_cases(source, plan.data), None
        if said is not None:
            visits = grouped((each.case for each in labelled), lambda case: case.patient)
            said = {
                p: {v for c in cases for v in said.get(c.key, ())} for p, cases in visits.items()
            }
            sites = name_sites(list(visits), said, f"{study.hospital} in {path}", display.note)
        return SimulatedData(plan, survey_cases(labelled, plan.data, source), sites)

    def draw_phantoms(self, source: Source, study: Study) -> None:
        # Cases are held out for the test by chance, so given sizes need some to spare.
        asked, data = study.patients, self.plan.data
        cohort = Cohort(
            cases=math.ceil((asked + 3 * math.sqrt(asked)) / (1 - data.test_share))
            or PHANTOM_CASES,
            sites=study.sites,
            size=PHANTOM_PIXELS,
            whole_head=not data.volumes.skull_stripped,
            raw=data.volumes.finds_tumour,
            seed=self.plan.runner.seed,
            label=data.label,
            classes=(data.classes[0], data.classes[1]),
        )
        progress = partial(source.display.show, "Drawing phantoms as DICOM")
        write_cohort(source.folder, cohort, True, progress)

    def cache_bytes(self) -> int:
        volumes = 2 * (len(SEQUENCES) + 1) * math.prod(self.plan.data.volumes.volume_size)
        return (
            volumes * (2 if self.plan.runner.model.train_from else 1) + 10 * super().cache_bytes()
        )

    def sheet_columns(self) -> list[str]:
        return ["id", self.plan.data.label, *self.plan.data.covariates]

    def data_guide(self) -> str:
        return describe_cases(self.plan)

    def check(self, source: Source, out: Path, jobs: int | None) -> Findings:
        legend = "The patient's right or face belongs on the left, the face or crown at the top."
        legend += " Blue: brain. Yellow: tumour." * self.plan.data.volumes.finds_tumour
        with contact_sheet_for(source.folder, out, legend) as sheet:
            return check_cases(source, self.plan.data, jobs, sheet.add)

    def prepare(self, source: Source, out: Path) -> tuple[int, Findings]:
        volumes, cache = self.plan.data.volumes, source.site.cache
        cases = cases_in(source, found := Findings())
        return write_prepared(cases, volumes, cache, out, source.display.show, found), found

    @staticmethod
    def predict(
        model: "AnyDeviceModel", source: Source, out: Path | None, explain: bool
    ) -> Predictions:
        from .sheets import predict_folder

        return predict_folder(cast("CaseScorer", model), source, out, explain)

    @staticmethod
    def evaluate(
        model: "AnyDeviceModel", source: Source, seen: Seen, sheet: Path | None
    ) -> Evaluation:
        from .prediction import evaluate_cases

        if sheet:
            raise NeurofedError("--sheet is for slices models.")
        if seen.folder:
            raise NeurofedError("--training is for images. Give only cases that were held out.")
        return evaluate_cases(cast("CaseScorer", model), source, seen)

    @staticmethod
    def export(model: "AnyDeviceModel", path: Path) -> None:
        from .exporting import export_program

        export_program(cast("CaseScorer", model), path)
