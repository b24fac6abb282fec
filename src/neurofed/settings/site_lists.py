"""OpenFL's two lists of sites: the admin's plan/cols.yaml and a site's plan/data.yaml."""

from pathlib import Path

import yaml

from ..errors import NeurofedError
from ..files import replacing
from .yaml_files import read_yaml

COLS, DATA = Path("plan/cols.yaml"), Path("plan/data.yaml")


def site_names(listed: object) -> list[str]:
    """The names under `collaborators:`, some of which YAML may have read as numbers."""
    if not isinstance(listed, list | None):
        raise NeurofedError(f"{COLS} should list names under `collaborators:`, one per line.")
    return sorted(set(map(str, listed or [])))


def listed_sites() -> list[str]:
    content = read_yaml(COLS) if COLS.exists() else None
    return site_names(content.get("collaborators") if isinstance(content, dict) else content)


def list_site(name: str) -> None:
    if name not in (sites := listed_sites()):
        with replacing(COLS) as scratch:
            scratch.write_text(yaml.safe_dump({"collaborators": [*sites, name]}))


def data_folder(text: str) -> Path:
    return Path(text.strip().strip("\"'")).expanduser()


def data_folders() -> dict[str, Path]:
    """Despite its name, the file is `name,path` lines. Fx keeps spaces around a name."""
    try:
        text = DATA.read_text(encoding="utf-8") if DATA.exists() else ""
    except UnicodeDecodeError as error:
        raise NeurofedError(f"Fx cannot read {DATA}: {error}. Save it as UTF-8.") from None
    # Fx would take a byte-order mark as part of the first site's name.
    if text.startswith("\ufeff"):
        raise NeurofedError(f"Fx cannot read {DATA}. Save it as UTF-8 with no byte-order mark.")
    lines = text.splitlines()
    pairs = [line.partition(",") for line in lines if line.strip() and not line.startswith("#")]
    if not all(comma for _, comma, _ in pairs):
        raise NeurofedError(
            f"Each line of {DATA} should be a name, a comma and a folder: north,/data"
        )
    return {name: data_folder(folder) for name, _, folder in pairs}
