"""Testing a site's class folders against the plan."""

from collections import Counter
from pathlib import Path

from ...datasets.cases import SPLITS
from ...datasets.findings import AddTile, Findings, Progress
from ...datasets.splits import split_survey
from ...imaging.images import UnreadableImage, read_grey
from ...settings.classes import class_key
from .folders import UNUSED, find_labelled
from .settings import SlicePlan
from .survey import as_planned, glance, survey_of


def check_images(data: Path, plan: SlicePlan, add_tile: AddTile, progress: Progress) -> Findings:
    found, classes = Findings(), plan.data.classes
    files, unused = find_labelled(data)
    files = as_planned(files, plan.data)
    found.notes[UNUSED] += map(str, unused)
    known = set(map(class_key, classes))
    unknown = {file.class_name for file in files if class_key(file.class_name) not in known}
    found.faults[f"Folders that are none of the classes {', '.join(classes)}"] += sorted(unknown)
    usable, glances = [], []
    for done, file in enumerate(files):
        progress("Reading images", done, len(files))
        caption = f"{file.class_name}\n{file.path.name}"
        try:
            grey = read_grey(file.path)
        except UnreadableImage as fault:
            found.faults["Unreadable images"].append(fault.message)
            add_tile(caption, None)
            continue
        add_tile(caption, grey)
        if file.class_name not in unknown:
            usable.append(file)
            glances.append(glance(grey))
    seen = survey_of(usable, glances, found)
    if not seen.files:
        return found

    cases = split_survey(seen, plan.data, plan.runner.seed)
    counts = Counter((case.label, case.split) for case in cases)
    found.counts = {
        name: {s: counts[label, s] for s in SPLITS} for label, name in enumerate(classes)
    }
    found.notes["Classes with no training image here"] += [
        name for name, count in found.counts.items() if not count["train"]
    ]
    found.notes[
        "Left out of scoring: a near-copy, or the same patient, is in an earlier split"
    ] += sorted(str(case.path) for case in cases if case.leaked)
    return found
