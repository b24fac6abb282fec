"""The mark that follows phantoms through every step, so that results can say what they are."""

from contextlib import suppress
from pathlib import Path

MARKER = "SYNTHETIC.txt"


def mark_synthetic(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), (folder / MARKER).open("x") as marker:
        marker.write("These images are synthetic phantoms drawn by neurofed.\n")


def is_synthetic(path: Path) -> bool:
    path = path.resolve()
    return any((folder / MARKER).is_file() for folder in (path, *path.parents))
