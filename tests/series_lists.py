"""Real lists of series as DICOM, with typical timings, no contrast tag and no anatomy."""

import csv

from scans import TIMINGS, head, put


def write_series_list(sheet, folder, most_slices=None):
    """Return each series' row, by its folder."""
    with sheet.open(newline="") as file:
        truth = {f"{row['patient']}/{n}": row for n, row in enumerate(csv.DictReader(file))}
    for name, row in truth.items():
        tags = TIMINGS[row["label"].removesuffix("CE")] | {"SeriesNumber": row["series_number"]}
        volume = head(slices=most_slices or int(row["images"]))
        about = row["patient"], row["description"], row["study"]
        put(folder / name, volume, *about, StudyDate="20200304", **tags)
    return truth


def outcomes(truth, rows):
    found = {"right": [], "wrong": [], "asked": [], "silent": []}
    for row in rows:
        true = truth[row["source"]]
        if row["status"] == "converted" and row["sequence"]:
            found["right" if row["sequence"] == true["label"] else "wrong"].append(true)
        else:
            found["asked" if row["status"] == "unclear" else "silent"].append(true)
    return found
