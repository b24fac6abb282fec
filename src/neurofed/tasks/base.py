"""The interface that a task fills in. It imports no torch until a model is opened."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

import numpy as np

from ..datasets.cases import Case, Split
from ..datasets.findings import Display, Findings
from ..datasets.seen import Seen
from ..datasets.survey import Survey
from ..errors import NeurofedError
from ..models.metadata import Metadata
from ..runs.schema import Evaluation
from ..settings.plan import AnyPlan
from ..settings.site import SiteSettings

if TYPE_CHECKING:
    from ..training.device_model import AnyDeviceModel
    from ..training.loop import Batches

P = TypeVar("P", bound=AnyPlan, covariant=True)
# Cases, and their log-probabilities.
Scores = tuple[Sequence[Case], np.ndarray]
Advance = Callable[[int], None]
EXPLANATIONS_SUFFIX = "-explained"


@dataclass(frozen=True)
class Source:
    """A folder of data, with the settings and the display of whoever reads it."""

    folder: Path
    site: SiteSettings
    display: Display
    # Where DICOM is converted to, if not into the cache.
    converted: Path | None = None
    # Whoever reads it counts here what is left out, by reason.
    excluded: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Study:
    """What `sim` was asked for. Names are columns of a label sheet."""

    sites: int = 3
    # The patients that the sites are to train and validate on, if that was given.
    patients: int = 0
    hospital: str | None = None
    label: str | None = None
    covariates: Sequence[str] | None = None

    @property
    def names_columns(self) -> bool:
        return bool(self.hospital or self.label or self.covariates)


@dataclass(frozen=True)
class SimulatedData:
    """One data set that is to be divided among sites, and the plan as fitted to it."""

    plan: AnyPlan
    survey: Survey
    # Each group's site, if the data says.
    sites: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Prediction:
    """A model's answer for one image or case."""

    # The image's path below the input folder, or the case's id.
    name: str
    # None, with no probabilities, if the input is unfamiliar or could not be scored.
    prediction: str | None
    probabilities: dict[str, float]
    unfamiliar: bool = False
    # Why it has no prediction, or which of its scans could not be used.
    problems: Sequence[str] = ()
    # The second class is predicted from this probability upwards. None if no threshold applies.
    threshold: float | None = None


class Predictions(list[Prediction]):
    """A list, with a sentence on what was written and one on what could not be scored."""

    summary: str = ""
    fault: str | None = None


class SiteData(ABC):
    """A site's cases as its model sees them. A model has parts, known by their arrays' prefixes."""

    @abstractmethod
    def load(self, cases: Mapping[Split, Sequence[Case]], advance: Advance) -> None:
        """Run the frozen layers on these cases, or read their outputs from the cache."""

    @abstractmethod
    def cases(self, split: Split, part: str) -> Sequence[Case]:
        """Those that the part can use."""

    @abstractmethod
    def features(self, part: str, patients: int) -> Iterator[np.ndarray]:
        """The closed-form head's training input, in batches of [case, view, feature].

        `patients` is the number of the part's training cases at all sites.
        """

    def noisy_features(self, part: str, patients: int, draw: str) -> Iterator[np.ndarray]:
        """As they may be summed. Each `draw` has other noise, and the same one has the same."""
        return self.features(part, patients)

    @abstractmethod
    def batches(self, part: str, patients: int, seed: int) -> "Batches": ...

    @abstractmethod
    def score(self, split: Split, trained: Sequence[str]) -> Mapping[str, Scores]:
        """Each part's scores, and under "" those of the parts in `trained` together."""


class Task(ABC, Generic[P]):
    """A kind of data with its kind of model. An instance serves one plan."""

    plan_type: ClassVar[type[AnyPlan]]
    metadata_type: ClassVar[type[Metadata]]
    # The shipped plan that suits its data, and the template of its model card.
    usual_plan: ClassVar[str] = ""
    card: ClassVar[Path]
    # What `predict` appends to the stem of `out` to name the other sheets that it may write.
    companion_suffixes: ClassVar[Sequence[str]] = ()

    def __init__(self, plan: P) -> None:
        self.plan = plan

    # What training needs.

    @abstractmethod
    def metadata(self) -> Metadata:
        """Of the untrained model that the plan starts from."""

    @staticmethod
    @abstractmethod
    def model_type() -> "type[AnyDeviceModel]": ...

    @abstractmethod
    def survey(self, source: Source) -> Survey:
        """Find a site's labelled data and open all of it."""

    @abstractmethod
    def site_data(
        self, model: "AnyDeviceModel", cohort: Sequence[Case], cache: Path
    ) -> SiteData: ...

    # What has a default, or may be left out.

    @staticmethod
    def recognises(folder: Path) -> bool:
        return False

    def simulated_data(self, source: Source, study: Study) -> SimulatedData:
        if study.names_columns:
            raise NeurofedError("This plan reads no label sheet, so it has no columns to name.")
        return SimulatedData(self.plan, self.survey(source))

    def draw_phantoms(self, source: Source, study: Study) -> None:
        raise _lacks("phantoms. Give --data")

    def count(self, source: Source) -> int:
        """The labelled cases, found as quickly as can be."""
        return len(self.survey(source).files)

    def cache_bytes(self) -> int:
        """For one case, at most."""
        return 32_000

    def sheet_columns(self) -> list[str]:
        return []

    def data_guide(self) -> str:
        """Markdown that tells a hospital what data this plan needs in /path/to/data."""
        return f"This plan needs labelled {self.plan.unit}s. Ask the admin how to lay them out."

    def check(self, source: Source, out: Path, jobs: int | None) -> Findings:
        raise _lacks("check")

    def prepare(self, source: Source, out: Path) -> tuple[int, Findings]:
        raise _lacks("prepared volumes. Use a plan for 3D cases")

    @staticmethod
    def predict(
        model: "AnyDeviceModel", source: Source, out: Path | None, explain: bool
    ) -> Predictions:
        raise _lacks("predictions")

    @staticmethod
    def evaluate(
        model: "AnyDeviceModel", source: Source, seen: Seen, sheet: Path | None
    ) -> Evaluation:
        raise _lacks("evaluation")

    @staticmethod
    def export(model: "AnyDeviceModel", path: Path) -> None:
        raise _lacks("export")


def explanations_folder(out: Path | None) -> Path:
    """A new one beside the sheet. Its pictures show scans, so only its owner may read it."""
    if not out:
        raise NeurofedError("Explanations go beside the sheet of predictions, so give `out` too.")
    folder = out.with_name(out.stem + EXPLANATIONS_SUFFIX)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


AnyTask = Task[AnyPlan]


def _lacks(what: str) -> NeurofedError:
    return NeurofedError(f"This task has no {what}.")
