"""Whose a series is, and when it was scanned."""

import random
import shutil

import pytest
from pydicom import uid

from neurofed.dicom.writing import write_series
from scans import answer, converted, datasets, head, marks_in, questions, scan

FOUR = {"T1w": "Ax T1", "T2w": "Ax T2", "FLAIR": "Ax FLAIR", "T1wCE": "Ax T1 post"}
BLANK = {"StudyInstanceUID": "", "SeriesInstanceUID": "", "StudyDate": "19000101"}


def visit(folder, mark, sequences=FOUR, first=2, **tags):
    for number, sequence in enumerate(sequences, start=first):
        scan(folder / str(number), mark, FOUR[sequence], number, **tags)
    return folder


def all_four(**marks):
    return {f"{case}/{sequence}": mark for case, mark in marks.items() for sequence in FOUR}


@pytest.mark.parametrize("date", ["20200304", ""])
def test_a_study_uid_for_each_series_is_still_one_visit(source, out, date):
    for number, name in enumerate(FOUR.values()):
        scan(source / f"p1/{number}", 1, name, number, study=name, StudyDate=date)
    assert not questions(converted(source, out))
    assert marks_in(out) == all_four(p1=1)


def test_the_earliest_usable_study_beats_a_fuller_follow_up(source, out):
    visit(source / "navigation", 1, ["T1w"], study="0", StudyDate="20190304")
    visit(source / "first", 2, ["T1w", "FLAIR"])
    visit(source / "again", 3, study="2", StudyDate="20210304")
    assert not questions(converted(source, out))
    assert marks_in(out) == {"p1/T1w": 2, "p1/FLAIR": 2}


def test_two_studies_with_no_dates_are_asked_about(source, out):
    visit(source / "a", 1, StudyDate="")
    visit(source / "b", 2, study="2", StudyDate="")
    rows = converted(source, out)
    assert ["a date is missing" in question for question in questions(rows)] == [True]
    answer(out, (next(row["series"] for row in rows if row["source"] == "b/4"), "FLAIR", ""))
    assert not questions(converted(source, out))
    assert marks_in(out) == all_four(p1=2)


@pytest.mark.parametrize(
    ("tags", "mark", "mask_stays"),
    [
        ({"StudyDate": "20210304"}, 1, True),
        ({"StudyDate": "20190304", "Modality": "CT"}, 1, True),
        ({"StudyDate": "20190304"}, 2, False),
    ],
)
def test_a_second_export_gives_the_same_choice_as_one_would(tmp_path, out, tags, mark, mask_stays):
    converted(visit(tmp_path / "first", 1), out)
    shutil.rmtree(tmp_path / "first")
    shutil.copy(out / "p1/T1w.nii.gz", out / "p1/brain_mask.nii.gz")
    converted(visit(tmp_path / "second", 2, study="2", **tags), out)
    assert marks_in(out) == all_four(p1=mark)
    assert (out / "p1/brain_mask.nii.gz").exists() == mask_stays
    assert len(list(out.glob("p1/.replaced/*"))) == (0 if mask_stays else 5)


def test_half_of_a_series_does_not_replace_the_other_half(tmp_path, out):
    series = datasets(head(1, slices=12, depth_mm=180))
    write_series(tmp_path / "first", series[:6])
    write_series(tmp_path / "second", series[6:])
    converted(tmp_path / "first", out)
    rows = converted(tmp_path / "second", out)
    assert ["Export it whole" in r["reason"] for r in rows if r["status"] == "failed"] == [True]


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientName": "Second^Person"},
        {"PatientBirthDate": "19710203", "study": "2"},
        {"PatientSex": "M", "study": "2", "StudyDate": "20210304"},
    ],
)
def test_two_people_under_one_id_are_asked_about(source, out, tags):
    first = {"PatientName": "First^Person", "PatientBirthDate": "19600101", "PatientSex": "F"}
    visit(source / "a", 1, **first)
    visit(source / "b", 2, **first | tags)
    asked = [row for row in converted(source, out) if row["status"] == "unclear"]
    assert ["two people" in row["reason"] for row in asked] == [True, True]
    assert not marks_in(out)
    answer(out, *((row["series"], "", row["source"][0]) for row in asked))
    assert not questions(converted(source, out))
    assert marks_in(out) == all_four(a=1, b=2)


@pytest.mark.parametrize("patient", ["", "ANONYMOUS"])
@pytest.mark.parametrize("first", [2, 7])
@pytest.mark.parametrize("uids", [BLANK, {}, {"SeriesInstanceUID": "1.2.3"}])
def test_without_ids_each_folder_is_a_case(source, out, patient, first, uids):
    visit(source / "a/DICOM", 1, patient=patient, **uids)
    visit(source / "b/DICOM", 2, first=first, patient=patient, **uids)
    assert not questions(converted(source, out))
    assert marks_in(out) == all_four(a=1, b=2)


def test_two_people_in_one_folder_with_no_ids_make_no_case(source, out):
    people = ((mark, name, 4 * mark + n) for mark in (1, 2) for n, name in enumerate(FOUR.values()))
    write_series(
        source,
        [d for m, name, n in people for d in datasets(head(m), "", name, SeriesNumber=n, **BLANK)],
    )
    assert "mix two people" in questions(converted(source, out))[0]
    assert not marks_in(out)


def test_one_folder_that_is_named_flair_does_not_take_a_case_apart(source, out):
    for number, name in enumerate(("FLAIR", "T1 SE", "T2 TSE")):
        scan(source / "case01" / name, 1, name, number)
    converted(source, out)
    assert marks_in(out) == dict.fromkeys(("p1/FLAIR", "p1/T1w", "p1/T2w"), 1)


def test_an_archive_of_scans_is_named_until_it_is_unpacked(source, out):
    for patient, kind in (("p2", "zip"), ("p3", "gztar")):
        shutil.make_archive(
            source / patient, kind, scan(source / patient, 1, "T2", patient=patient)
        )
        shutil.rmtree(source / patient)
    (source / "viewer").mkdir()
    (source / "viewer/viewer.exe").write_bytes(b"MZ" * 200)
    shutil.make_archive(source / "program", "zip", source / "viewer")
    rows = converted(source, out)
    assert {r["source"]: r["status"] for r in rows} == {"p2.zip": "failed", "p3.tar.gz": "failed"}
    for patient, archive in (("p2", "p2.zip"), ("p3", "p3.tar.gz")):
        shutil.unpack_archive(source / archive, source / patient)
    assert [row["status"] for row in converted(source, out)] == ["converted"] * 2


def anonymised(rng):
    """What one anonymiser does to every file, given the file's series."""
    study, series = (rng.choice(["kept", "blank", "constant", "redrawn"]) for _ in range(2))
    ids, dates = (
        rng.choice(["kept"] * 3 + ["blank", "shared"]),
        rng.choice(["kept"] * 3 + ["blank"]),
    )

    def change(data, person):
        drawn = uid.generate_uid(entropy_srcs=[data.SeriesInstanceUID])
        by_file = uid.generate_uid(entropy_srcs=[data.SOPInstanceUID])
        uids = {"blank": "", "constant": "1.2.3"}
        data.StudyInstanceUID = (uids | {"redrawn": drawn}).get(study, data.StudyInstanceUID)
        data.SeriesInstanceUID = (uids | {"redrawn": by_file}).get(series, data.SeriesInstanceUID)
        data.PatientID = {"blank": "", "shared": "study-7"}.get(ids, data.PatientID)
        data.PatientBirthDate = f"196{person}0101" if ids == "shared" else ""
        data.StudyDate = data.StudyDate if dates == "kept" else ""

    return change, ids == dates == "kept"


@pytest.mark.parametrize("seed", range(40))
def test_every_volume_is_of_the_right_person_and_visit_or_the_command_says_why(tmp_path, seed):
    rng, out = random.Random(seed), tmp_path / "out"
    change, identified = anonymised(rng)
    exports, truth = [tmp_path / f"export{n}" for n in range(rng.choice([1, 1, 2]))], {}
    for person in range(3):
        for when in range(rng.choice([1, 2])):
            truth[mark := 10 * person + when] = person
            whole = rng.choice(exports)
            for number, name in enumerate(FOUR.values(), start=rng.randrange(1, 9)):
                tags = {"SeriesNumber": number, "StudyDate": f"202{when}0304"}
                series = datasets(head(mark, 3), f"p{person}", name, str(when), **tags)
                for data in series:
                    change(data, person)
                rng.shuffle(series)
                place = f"p{person}/scan{when}/{number}"
                write_series((rng.choice(exports) if identified else whole) / place, series)
                if rng.random() < 0.15 and identified:
                    write_series(exports[-1] / place, series)
    for export in filter(lambda folder: folder.exists(), exports):
        rows = converted(export, out)
    cases = {}
    for name, mark in marks_in(out).items():
        cases.setdefault(name.partition("/")[0], []).append(mark)
    assert all(len(set(marks)) == 1 for marks in cases.values())
    if not {row["status"] for row in rows} & {"failed", "unclear"}:
        assert all(len(marks) == 4 for marks in cases.values())
        assert {marks[0] for marks in cases.values()} >= {0, 10, 20}
        assert not identified or marks_in(out) == all_four(p0=0, p1=10, p2=20)
    else:
        # Only a piece of a visit that came too soon can be missed where ids and dates are kept.
        assert not identified or (exports[1:] and not questions(rows))
