"""The plans, naming rules and workspace skeleton that ship with the package."""

import hashlib
import shutil
from pathlib import Path

from .errors import NeurofedError
from .files import file_digest, require_empty

DEFAULT_PLAN = "mgmt"
ACTIVE_PLAN = Path("plan/plan.yaml")
# The copy of the package that fx runs.
WORKSPACE_CODE = Path("src/neurofed")
# What `make install` installs.
PYTHON_VERSION = Path(".python-version")
REQUIREMENTS = Path("requirements.txt")
BUNDLED_REQUIREMENTS = Path("requirements-bundled.txt")
PACKAGE = Path(__file__).resolve().parent
# A wheel carries them inside the package; a checkout has them at its root.
SHIPPED = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]


def find_plan(name: str | None) -> Path:
    """A plan by file or name. The working folder's plans come before the shipped ones."""
    if name is None:
        return ACTIVE_PLAN if ACTIVE_PLAN.is_file() else find_plan(DEFAULT_PLAN)
    if Path(name).is_file():
        return Path(name)
    named = {
        file.parent.name: file
        for root in (SHIPPED, Path())
        for file in root.glob("plan/plans/*/plan.yaml")
    }
    if name not in named:
        raise NeurofedError(
            f"There is no plan called {name}. Give a file, or one of: {', '.join(sorted(named))}."
        )
    return named[name]


def find_sequence_rules() -> Path:
    """The working folder's rules for naming sequences, or else the shipped ones."""
    local = Path("data_prep/sequences.yaml")
    # Linked into the package, because fx does not export data_prep/.
    return local if local.is_file() else PACKAGE / "dicom" / local.name


def code_files(package: Path = PACKAGE) -> list[Path]:
    """The package's modules, relative to it."""
    modules = (path.relative_to(package) for path in package.rglob("*.py"))
    return sorted(path for path in modules if path.parts[0] != "bundled")


def code_digest(package: Path = PACKAGE) -> str:
    digest = hashlib.sha256()
    for path in code_files(package):
        digest.update(bytes(path) + file_digest(package / path))
    return digest.hexdigest()


def create_workspace(folder: Path, plan: str | None = None) -> None:
    """Lay out a workspace that holds its own copy of the code, so that fx can export it."""
    require_empty(folder)
    if not (SHIPPED / "workspace").is_dir():
        raise NeurofedError("Only an installed neurofed can make workspaces. Install it first.")
    plan, shipped = plan or DEFAULT_PLAN, sorted(p.name for p in SHIPPED.glob("plan/plans/*"))
    if plan not in shipped:
        raise NeurofedError(f"There is no plan called {plan}. Give one of: {', '.join(shipped)}.")
    shutil.copytree(SHIPPED / "workspace", folder, dirs_exist_ok=True)
    shutil.copytree(
        PACKAGE, folder / "src/neurofed", ignore=shutil.ignore_patterns("__pycache__", "bundled")
    )
    for name in ("plan/plans", "data_prep", "cert_scripts"):
        shutil.copytree(SHIPPED / name, folder / name)
    for path in (PYTHON_VERSION, REQUIREMENTS, BUNDLED_REQUIREMENTS):
        shutil.copy(SHIPPED / path, folder)
    shutil.copy(folder / "plan/plans" / plan / "plan.yaml", folder / "plan")
    (folder / ".workspace").write_text(f"current_plan_name: {plan}\n")
    for name in ("save", "local_state"):
        (folder / name).mkdir()
