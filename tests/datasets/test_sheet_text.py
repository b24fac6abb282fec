"""Text encodings and quoting in the files that neurofed reads."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurofed.dicom.choices import read_choices
from neurofed.dicom.conversion import same_patients
from neurofed.errors import NeurofedError
from neurofed.imaging.nifti import write_volume
from neurofed.reporting.contact_sheet import ContactSheet
from neurofed.runs.results import read_results
from neurofed.settings.site import SheetSettings
from neurofed.sheets import write_sheet
from neurofed.tasks.volumes.labels import find_sheet, read_column, read_labels
from neurofed.tasks.volumes.slicing import Cut, slice_cohort
from scans import head


@pytest.mark.parametrize(
    ("text", "encoding", "line_number"),
    [
        ("Opéré", "cp1252", 3),
        ("Пациент", "cp1251", 3),
        ("変異型", "cp932", 3),
        ("野生型", "gbk", 3),
        ("Łódź", "utf-16", 1),
        ("Lodz", "utf-16-le", 1),
    ],
)
def test_an_encoding_other_than_utf8_must_be_stated(tmp_path, text, encoding, line_number):
    path = tmp_path / "labels.csv"
    path.write_bytes(f"id;note\r\n1;a\r\n2;{text}\r\n".encode(encoding))
    with pytest.raises(NeurofedError, match=rf"UTF-8: line {line_number} .*labels\.encoding"):
        read_column(path, SheetSettings(), "note")
    assert read_column(path, SheetSettings(encoding=encoding), "note")["2"] == {text}


@pytest.mark.parametrize(
    ("text", "location"),
    [
        ('id,note,MGMT\n1,,0\n2,"big,1\n3,,1\n4,5 cm",0\n', "spans lines 3 to 5"),
        ('id;note;MGMT\r\nab;";yes\r\ncd;";no\r\nef;;yes\r\n', "spans lines 2 to 3"),
        ('id,note,MGMT\n2,"big\n4,5 cm",0\n', "spans lines 2 to 3"),
        ('id,MGMT,note\n1,0,"big\n2,1,\n3,1,\n', "spans lines 2 to 4"),
        ('id,MGMT,"note\n1,0,\n2,1,5 cm"\n3,1,\n', "spans lines 1 to 3"),
        ('id,note,size,MGMT,IDH\n1,"big,5 cm",1,0\n', "is on line 2"),
        pytest.param('id,note,MGMT\n1,"big,1\n' + "2,,0\n" * 30_000, "on line 2", id="long"),
    ],
)
def test_a_stray_quote_is_reported_with_its_lines(tmp_path, text, location):
    (path := tmp_path / "labels.csv").write_bytes(text.encode())
    with pytest.raises(NeurofedError, match=location):
        read_labels(path, SheetSettings())


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(["", "big", '"big', '5 cm"', '"', '"a" b']), min_size=6, max_size=6),
    st.permutations(["id", "note", "MGMT"]),
    st.sampled_from(["{}", "P{:04}", "{:05}"]),
)
def test_stray_quotes_never_change_or_drop_a_label(tmp_path_factory, notes, header, id_format):
    rows = [
        {"id": id_format.format(index + 8), "note": note, "MGMT": str(index % 2)}
        for index, note in enumerate(notes)
    ]
    lines = [header, *([row[column] for column in header] for row in rows)]
    path = tmp_path_factory.mktemp("sheet") / "labels.csv"
    path.write_text("".join(",".join(line) + "\n" for line in lines))
    try:
        labels = read_labels(path, SheetSettings())
    except NeurofedError as error:
        assert "stray quote" in error.message
        assert any(note in ('"big', '"') for note in notes)
    else:
        actual = {labels.written[key]: str(label) for key, label in labels.values.items()}
        assert actual == {row["id"]: row["MGMT"] for row in rows}


@pytest.mark.parametrize(
    "header", ["id,note,MGMT", "note,id,MGMT", "id,MGMT,note,age", "age,id,note,MGMT"]
)
@pytest.mark.parametrize(
    "note",
    [
        "big\nenhancing",
        "big, enhancing\nleft, frontal",
        'a 5" scar\n\nseen again, twice, in May\n',
        "resected\n2019, recurrence",
        "sizes:\n12\n14",
        "diameter:\nabout 3,5\nstable",
    ],
)
def test_a_multi_line_comment_as_excel_saves_it(tmp_path, header, note):
    with (path := tmp_path / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, header.split(","), extrasaction="ignore")
        writer.writeheader()
        writer.writerows({"id": n, "note": note, "MGMT": n % 2, "age": 45} for n in (1, 2, 3))
    assert read_labels(path, SheetSettings()).values == {"1": 1, "2": 0, "3": 1}


def test_a_stated_encoding_has_no_fallback(tmp_path):
    (path := tmp_path / "labels.csv").write_text("id,note\n1,Łódź", encoding="utf-8")
    with pytest.raises(NeurofedError, match="cp1252: line 2 has the byte 0x81"):
        read_column(path, SheetSettings(encoding="cp1252"), "note")


@pytest.mark.parametrize("name", ["klingon", "rot13"])
def test_an_unknown_encoding_is_rejected(name):
    with pytest.raises(ValueError, match="is no encoding"):
        SheetSettings(encoding=name)


def test_the_stated_encoding_applies_when_selecting_the_label_sheet(tmp_path):
    (tmp_path / "glossary.csv").write_text("用語,意味", encoding="cp932")
    (tmp_path / "labels.csv").write_text("id,IDH\n1,変異型", encoding="cp932")
    assert find_sheet(tmp_path, "cp932").name == "labels.csv"


def test_slice_uses_the_encoding_in_site_yaml(tmp_path, in_workspace):
    write_volume(tmp_path / "data/Müller/FLAIR.nii.gz", head(10))
    (path := tmp_path / "slices.csv").write_text("id,slice,label\nMüller,2,1", encoding="cp1252")
    arguments = (tmp_path / "data", Cut(tmp_path / "out", "axial", ["FLAIR"], 0), path, 1, print)
    with pytest.raises(NeurofedError, match="line 2"):
        slice_cohort(*arguments)
    Path("site.yaml").write_text("labels: {encoding: cp1252}")
    assert slice_cohort(*arguments) == ([0, 1], [])


def test_choices_must_be_utf8(tmp_path):
    (path := tmp_path / "choices.csv").write_text("series,use_as,case\na,,Müller", "cp1252")
    with pytest.raises(NeurofedError, match=r"line 2 .* Save it as CSV UTF-8\.$"):
        read_choices([path], {"a"})


def test_a_conversion_report_may_contain_non_utf8_paths(tmp_path):
    rows = [("b", os.fsdecode(b"M\xfcller"), "a")]
    write_sheet(tmp_path / "conversion.csv", ("case", "source", "same_patient_as"), rows)
    assert same_patients(tmp_path) == {"b": "a"}


def test_undecodable_results_are_reported_as_damaged(tmp_path):
    (tmp_path / "results.json").write_bytes(b'{"format": 1, "task": "\xff"}')
    with pytest.raises(NeurofedError, match="is damaged"):
        read_results(tmp_path)


def test_captions_outside_latin1_are_distinguishable(tmp_path):
    pages = set()
    for caption in ("Иван", "Пётр", os.fsdecode(b"M\xfcl\n\xff")):
        with ContactSheet(tmp_path, "Cases") as sheet:
            sheet.add(caption, np.zeros((8, 8), np.uint8))
        pages.add((tmp_path / "contact-001.png").read_bytes())
    assert len(pages) == 3
