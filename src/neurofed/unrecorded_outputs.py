"""Recognising the outputs that have no record, by the formats of release 0.4.

Each recogniser takes a file and the main file of its output set, which may be the same one.
"""

import csv
import io
import json
import re
import tarfile
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

_GENERATOR_TAG = b'<meta name="generator" content="neurofed">'
_DETAILS_HEADER = (
    "case,score,prediction,FLAIR,T1w,T1wCE,T2w,missing,failed,threshold,model_test_auc,"
    "model_test_auc_95,model_within_site_auc,hospital_alone_auc,model_test_cases,caution,label,"
    "score_of,study_date,study,series,unfamiliar"
)
_CONVERSION_HEADER = (
    "case,sequence,status,reason,output,series,description,series_number,study_date,images,"
    "step_mm,source"
)
# A PNG file's first chunk starts with the width.
_CONTACT_SHEET_HEADER = b"IHDR" + (1200).to_bytes(4)
# What `sim` writes below a run folder, apart from the files at its top.
_SIMULATION_PATTERNS = (
    *("logs/*.log", "workspace/site.yaml", "workspace/data/*.json", "workspace/save/*.pbuf"),
    *(f"workspace/plan/{name}.yaml" for name in ("plan", "plan_*", "cols", "data")),
    *(f"workspace/{name}/*" for name in ("cert", "src", "local_state")),
    *("workspace/trained/*.safetensors", "workspace/reports/*.html"),
    *("workspace/reports/*-patients.csv", "workspace/.*", "workspace/*/.*"),
)


def _read_written_rows(path: Path) -> list[list[str]]:
    """Return the rows of a CSV file, or [] unless `csv.writer` gives the same bytes for them."""
    if not path.is_file():
        return []
    text = path.read_bytes().decode(errors="surrogateescape")
    try:
        rows = list(csv.reader(io.StringIO(text, newline="")))
    except csv.Error:
        return []
    csv.writer(rewritten := io.StringIO()).writerows(rows)
    is_rectangular = len(set(map(len, rows))) == 1
    return rows if is_rectangular and rows[0] and rewritten.getvalue() == text else []


def _are_probabilities(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[01]\.\d{6}", cell) for cell in cells)


def _is_image_sheet(path: Path, id_column: str) -> bool:
    header, *rows = _read_written_rows(path) or [[]]
    return header[:2] + header[-1:] == [id_column, "prediction", "unfamiliar"] and all(
        row[-1] == "yes" and not any(row[1:-1]) if not row[1] else _is_likeliest(header, row)
        for row in rows
    )


def _is_likeliest(header: list[str], row: list[str]) -> bool:
    probabilities = dict(zip(header[2:-1], row[2:-1], strict=True))
    return _are_probabilities(row[2:-1]) and probabilities.get(row[1]) == max(row[2:-1], default="")


def _read_details(path: Path) -> list[list[str]]:
    """Return the header and rows of a `-details.csv` file, or [] if it is something else."""
    rows = _read_written_rows(path)
    return rows if rows and ",".join(rows[0]) == _DETAILS_HEADER else []


def _is_case_sheet(path: Path) -> bool:
    """A label sheet can have the same header, so the rows must match those of the details."""
    details = _read_details(path.with_name(f"{path.stem}-details.csv"))
    header, *rows = _read_written_rows(path) or [[]]
    scored_rows = [row for row in details[1:] if row[1]]
    if header == ["BraTS21ID", "MGMT_value"]:
        return bool(details) and rows == [
            [row[0].removeprefix("BraTS2021_"), row[1]] for row in scored_rows
        ]
    return (
        bool(details)
        and header[:1] == ["case"]
        and [row[:2] for row in rows] == [[row[0], row[2]] for row in scored_rows]
        and all(_are_probabilities(row[2:]) for row in rows)
    )


def _is_prediction_file(path: Path, main_path: Path) -> bool:
    if path == main_path:
        return _is_image_sheet(path, "path") or _is_case_sheet(path)
    return path.suffix == ".csv" and (_is_image_sheet(path, "patient") or bool(_read_details(path)))


def _is_check_file(path: Path, main_path: Path) -> bool:
    if path == main_path:
        return _read_written_rows(path)[:1] == [["level", "finding", "item"]]
    with path.open("rb") as file:
        return main_path.exists() and file.read(20).endswith(_CONTACT_SHEET_HEADER)


def _is_conversion_sheet(path: Path, _main_path: Path) -> bool:
    header = ",".join((_read_written_rows(path) or [[]])[0])
    return header.removesuffix(",same_patient_as") == _CONVERSION_HEADER


def _is_report(path: Path, _main_path: Path) -> bool:
    with path.open("rb") as file:
        return _GENERATOR_TAG in file.read(500)


def _read_written_json(path: Path) -> dict[str, object]:
    """Return the object in a JSON file, or {} unless `write_json` gives the same bytes for it."""
    try:
        content = json.loads(text := path.read_text("utf-8"))
    except ValueError:
        return {}
    is_written = isinstance(content, dict) and json.dumps(content, indent=1) + "\n" == text
    return content if is_written and "format" in content else {}


def _is_evaluation(path: Path, _main_path: Path) -> bool:
    """A run's results.json has the same keys, and also `sites`."""
    content = _read_written_json(path)
    return "test_as_given" in content and "sites" not in content


def _is_comparison(path: Path, _main_path: Path) -> bool:
    return _read_written_json(path).keys() >= {"rows", "metric", "seeds"}


def _is_simulation_file(path: Path, main_path: Path) -> bool:
    """A killed simulation has no record either. Its workspace is the first thing it writes."""
    directory = main_path.parent
    if path.is_relative_to(directory / "server"):
        directory /= "server"
    name, workspace_plan = path.relative_to(directory).as_posix(), "workspace/plan/plan.yaml"
    if name == "plan.yaml":
        return (directory / workspace_plan).is_file() and (
            path.read_bytes() == (directory / workspace_plan).read_bytes()
        )
    return (directory / "workspace").is_dir() and (
        "/" not in name or any(fnmatch(name, pattern) for pattern in _SIMULATION_PATTERNS)
    )


def _is_kit(path: Path, _main_path: Path) -> bool:
    try:
        with tarfile.open(path, "r:") as archive:
            return f"{path.stem}/SHA256SUMS" in archive.getnames()
    except tarfile.TarError:
        return False


def _is_pem(path: Path, _main_path: Path) -> bool:
    block = rb"-----BEGIN (CERTIFICATE(?: REQUEST)?)-----\n[\w+/=\n]+-----END \1-----\n"
    return bool(re.fullmatch(rb"(?:%b)+" % block, path.read_bytes()))


RECOGNISERS: dict[str, Callable[[Path, Path], bool]] = {
    "predictions": _is_prediction_file,
    "findings": _is_check_file,
    "conversion": _is_conversion_sheet,
    "report": _is_report,
    "evaluation": _is_evaluation,
    "comparison": _is_comparison,
    "simulation": _is_simulation_file,
    "kit": _is_kit,
    "certificate": _is_pem,
}
