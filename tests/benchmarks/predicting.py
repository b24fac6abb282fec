"""`predict` beside a plain timm loop: `python predicting.py DATA`."""

import csv
import sys
from pathlib import Path

from measuring import run_parts, simulate, table, timed

NEUROFED = Path(sys.executable).with_name("neurofed")
PLAIN = Path(__file__).parent / "peers/plain_predict.py"


def link(images, folder, name):
    for index, path in enumerate(images):
        (place := folder / name(index, path)).parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(path)


def labels_in(sheet):
    return {(row[0], row[1]) for row in csv.reader(sheet.read_text().splitlines()) if row[1]}


def predict(data, scratch):
    trained, scored = (sorted(data.glob(f"slices/{s}/*/*")) for s in ("Testing", "Training"))
    link(trained[::3], scratch / "data", lambda n, path: f"{path.parent.name}/{n}.jpg")
    link(scored[::5][:1000], scratch / "images", lambda n, _: f"{n:04}.jpg")
    simulate(scratch, "--plan=slices", "--data=data")
    model = "out/model.safetensors"

    def rows():
        # It exits with 1 if it finds an image unfamiliar.
        command = [NEUROFED, "predict", model, "images", "--out=ours.csv"]
        ours, _ = timed(command, cwd=scratch, statuses=(0, 1))
        labels = labels_in(scratch / "ours.csv")
        yield "`neurofed predict`", ours, 1.0, len(labels) - 1
        theirs, _ = timed([sys.executable, PLAIN, model, "images", "plain.csv"], cwd=scratch)
        yield (
            "Plain timm loop",
            theirs,
            theirs / ours,
            len(labels & labels_in(scratch / "plain.csv")),
        )

    table(
        "Whole commands on 1,000 real images, with a model of the default `slices` plan.",
        ["Command", "Seconds", "Times ours", "Labels, and the same labels"],
        rows(),
    )


if __name__ == "__main__":
    run_parts({"predict": predict})
