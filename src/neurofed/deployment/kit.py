"""A site's kit: one archive, holding only what is named here."""

import ast
import hashlib
import io
import re
import tarfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from ..errors import NeurofedError
from ..federation.pipeline import read_initial
from ..files import file_digest
from ..outputs import replace_output
from ..pki.certificates import as_pem, is_authority, read_certificates
from ..pki.enrolment import roots_of
from ..pki.holders import CERT, CHAIN, Holder
from ..pki.keys import fingerprint
from ..settings.plan import AnyPlan, Component
from ..tasks.registry import read_plan, task_of
from ..workspace import (
    ACTIVE_PLAN,
    BUNDLED_REQUIREMENTS,
    PYTHON_VERSION,
    REQUIREMENTS,
    SHIPPED,
    WORKSPACE_CODE,
    code_files,
    find_sequence_rules,
)
from .manifest import MANIFEST, manifest_text

_MASKED = (
    "This plan uses secure aggregation (masking), so the aggregator can read only totals over\n"
    "three hospitals or more. The exceptions are your numbers of cases, which sequences you\n"
    "have and, if you have enough patients in every class, your counts of predictions and scores."
)
_UNMASKED = (
    "This plan does not use secure aggregation (masking), so the aggregator can read this\n"
    "hospital's own values."
)
_KEY = re.compile(rb"-{5}BEGIN [A-Z ]*PRIVATE KEY-{5}")

# By their names in the kit. Large files stay on disk.
Files = Mapping[str, bytes | Path]


class Kits:
    """What all of a workspace's kits share."""

    def __init__(self) -> None:
        self._plan = plan = read_plan(ACTIVE_PLAN)
        if not BUNDLED_REQUIREMENTS.exists():
            raise NeurofedError(
                f"This workspace has no {BUNDLED_REQUIREMENTS}, so it is from an earlier release. "
                "Follow the admin's upgrade steps in neurofed's CHANGELOG.md."
            )
        if plan.network.settings.agg_addr == "auto":
            raise NeurofedError(
                f"Set agg_addr in {ACTIVE_PLAN} to the address that sites will use."
            )
        if not (CERT / CHAIN).exists():
            raise NeurofedError(
                f"There is no {CERT / CHAIN}. Run `neurofed certs create-ca` first."
            )
        # Written afresh from what was parsed, so that nothing else in the file comes along.
        authorities = list(filter(is_authority, read_certificates(CERT / CHAIN)))
        self.authority = ", ".join(map(fingerprint, roots_of(authorities)))
        weights = Path(plan.rules.init_state_path)
        if weights.is_absolute() or ".." in weights.parts:
            raise NeurofedError("Sites need init_state_path to lie inside the workspace.")
        read_initial(plan)
        self._rules, shipped_rules = (
            _text(find_sequence_rules()),
            WORKSPACE_CODE / "dicom/sequences.yaml",
        )
        self._files: dict[str, bytes | Path] = {
            **{str(path): _module(path) for path in _modules(plan)},
            **{
                str(path): _text(path)
                for path in (ACTIVE_PLAN, PYTHON_VERSION, REQUIREMENTS, BUNDLED_REQUIREMENTS)
            },
            str(shipped_rules): _text(shipped_rules),
            # For `export`, `sim` and `report` at a site.
            **{str(path): _text(path) for path in WORKSPACE_CODE.rglob("*card.md")},
            **{
                str(path): _text(path) for path in WORKSPACE_CODE.glob("reporting/templates/*.html")
            },
            str(CERT / CHAIN): as_pem(authorities),
            str(weights): weights,
        }

    def write(self, site: Holder, path: Path, wheels: Sequence[Path]) -> str:
        """Return the archive's SHA-256."""
        network = self._plan.network.settings
        facts = {
            "site": site.name,
            "address": network.agg_addr,
            "port": network.agg_port,
            "authority": self.authority,
            "sums": _MASKED if self._plan.rules.masking else _UNMASKED,
            "data_guide": task_of(self._plan).data_guide(),
            # An upgraded workspace keeps its own template, which may name these two instead.
            "columns": ", ".join(f"`{name}`" for name in task_of(self._plan).sheet_columns())
            or "that a plan for cases names",
            "data": f"{self._plan.unit}s",
        }
        skeleton = Path() if Path("site_kit").is_dir() else SHIPPED / "workspace"
        files: dict[str, bytes | Path] = {
            **self._files,
            **{f"wheels/{wheel.name}": wheel for wheel in wheels},
            **{name: _text(skeleton / name) for name in ("Makefile", "create_venv.sh")},
            **{
                name: Template(_text(skeleton / "site_kit" / name).decode())
                .substitute(facts)
                .encode()
                for name in ("README.md", "neurofed-site.service")
            },
            # Fx refuses to run without these folders.
            **dict.fromkeys(("save/.gitkeep", "local_state/.gitkeep"), b""),
            "data_prep/sequences.yaml": self._rules,
        }
        # The site may edit its naming rules.
        digests = {
            n: _digest(content) for n, content in files.items() if not n.startswith("data_prep/")
        }
        _write_archive(path, site.name, files | {MANIFEST: manifest_text(digests).encode()})
        return file_digest(path).hex()


def _modules(plan: AnyPlan) -> list[Path]:
    """The package, and any module of the admin's own that the plan names."""
    if not WORKSPACE_CODE.is_dir():
        raise NeurofedError(f"There is no {WORKSPACE_CODE}. Run this in a workspace.")
    templates = (value.template for _, value in plan if isinstance(value, Component))
    named = {Path(*template.split(".")[:-1]).with_suffix(".py") for template in templates}
    code = {path for path in named if path.parts[0] == "src"}
    return sorted(code | {WORKSPACE_CODE / path for path in code_files(WORKSPACE_CODE)})


def _text(path: Path) -> bytes:
    content = path.read_bytes()
    if _KEY.search(content):
        raise NeurofedError(f"{path} holds a private key, so no kit was made. Take the key out.")
    return content


def _module(path: Path) -> bytes:
    """A link or a name that ends in .py must not smuggle out a scan or a sheet."""
    if not path.resolve().is_relative_to(Path("src").resolve()):
        raise NeurofedError(f"{path} leads out of src/, so no kit was made. Remove the link.")
    content = _text(path)
    try:
        statements = ast.parse(content).body
    except (SyntaxError, ValueError):
        statements = None
    # A sheet's rows can pass for tuples.
    if statements is None or any(
        isinstance(s, ast.Expr) and isinstance(s.value, ast.Tuple) for s in statements
    ):
        raise NeurofedError(f"{path} is not Python code, so no kit was made. Move it out of src/.")
    return content


def _digest(content: bytes | Path) -> str:
    return (
        file_digest(content) if isinstance(content, Path) else hashlib.sha256(content).digest()
    ).hex()


def _write_archive(path: Path, top: str, files: Files) -> None:
    # Weights and wheels do not compress.
    with replace_output(path, "kit") as scratch, tarfile.open(scratch, "w") as archive:
        for name, content in sorted(files.items()):
            member = tarfile.TarInfo(f"{top}/{name}")
            member.mtime = int(time.time())
            member.size = content.stat().st_size if isinstance(content, Path) else len(content)
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
                archive.addfile(member, stream)
