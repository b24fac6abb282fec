"""Settings that differ between sites. OpenFL hashes the plan, so they cannot live there."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from .endpoint import Words
from .schema import Delta, Section, validate
from .yaml_files import read_yaml

SITE_FILE = Path("site.yaml")


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "neurofed"


class SheetSettings(Section):
    """How to read this site's label sheet. What is left out is found by its usual names."""

    sheet: Path | None = None
    worksheet: str | None = None
    encoding: str | None = None
    id_column: str | None = None
    # The column that has the same value for all cases of one patient.
    patient_column: str | None = None
    # What distinguishes ids such as A-7_01 and A-7_02.
    id_suffix: Literal["visit", "patient"] | None = None
    # These two are for MGMT alone.
    label_column: str | None = None
    cutoff: Annotated[float, Field(gt=0, lt=100)] | None = None
    # This sheet's heading for the plan's label and for each covariate.
    columns: dict[str, str] = {}
    words: Words = {}

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"{name} is no encoding. Try cp1252, cp932 or gbk") from None
        return name


class Policy(Section):
    """What this site insists on, whatever the plan says."""

    require_masking: bool = False
    most_epsilon: PositiveFloat | None = None
    delta: Delta = 1e-5
    # Lets a site that has spent a privacy budget take part in a plan with no epsilon.
    allow_without_epsilon: bool = False
    min_cases_shown: NonNegativeInt = 0


class SiteSettings(Section):
    """What `site.yaml` holds."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    threads: PositiveInt | None = None
    bfloat16: bool = False
    slices_at_once: PositiveInt | None = None
    # Where to connect, if a port is mapped or a tunnel lies between.
    aggregator: Annotated[str, Field(pattern=r"^(\[[\w:.]+\]|[\w.-]+):\d{1,5}$")] | None = None
    report: bool = True
    longest_outage_hours: PositiveFloat = 72.0
    cache: Path = Field(default_factory=_user_cache, validate_default=True)
    labels: SheetSettings = SheetSettings()
    policy: Policy = Policy()

    @field_validator("cache")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()


def read_site_settings(device: str | None = None, sheet: Path | None = None) -> SiteSettings:
    """The working folder's `site.yaml` if it has one, with the arguments taking precedence."""
    site = validate(SiteSettings, read_yaml(SITE_FILE) if SITE_FILE.exists() else {}, SITE_FILE)
    content = site.model_dump()
    content["device"] = device or site.device
    content["labels"]["sheet"] = sheet or site.labels.sheet
    return validate(SiteSettings, content, "--device")
