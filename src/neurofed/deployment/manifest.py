"""A kit's list of files and their digests, in the form that `sha256sum --check` reads."""

import re
from pathlib import Path

from ..errors import NeurofedError, listing
from ..files import file_digest

MANIFEST = "SHA256SUMS"
KIT_FORMAT = 1
# Fx would import a module in any of these places.
_CODE = ("*.py", "src/**/*.py", "src/**/*.so", "wheels/*")


def manifest_text(digests: dict[str, str]) -> str:
    lines = [f"{digest}  {name}\n" for name, digest in sorted(digests.items())]
    return "".join([f"# neurofed kit, format {KIT_FORMAT}\n", *lines])


def differences(folder: Path) -> list[str]:
    """Each file of an unpacked kit that is changed or missing, and any code that was added."""
    manifest = folder / MANIFEST
    listed = manifest.is_file() and re.findall(r"(?m)^([0-9a-f]{64})  (.+)$", manifest.read_text())
    if not listed:
        raise NeurofedError(f"{folder} is not an unpacked kit: it has no {MANIFEST}.")
    found = []
    for digest, name in listed:
        if not (folder / name).is_file():
            # Wheels may be deleted once they are installed.
            found += [] if name.startswith("wheels/") else [f"{name} is missing"]
        elif file_digest(folder / name).hex() != digest:
            found.append(f"{name} is changed")
    code = {str(path.relative_to(folder)) for pattern in _CODE for path in folder.glob(pattern)}
    return found + [f"{name} is added" for name in sorted(code - {name for _, name in listed})]


def verify_kit(directory: Path) -> None:
    """Raise NeurofedError if the unpacked kit in `directory` differs from its manifest."""
    if changes := differences(directory):
        heading = (
            "This is not the kit that the admin packed. Delete src/, wheels/ and any added file, "
            "and unpack the admin's latest kit again:"
        )
        raise NeurofedError(listing(heading, changes))
