from pathlib import Path
from zipfile import ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from neurofed.errors import NeurofedError
from neurofed.imaging.sequences import file_name
from neurofed.settings.site import SheetSettings
from neurofed.tasks.volumes.cohort import CaseFolder
from neurofed.tasks.volumes.ids import case_key
from neurofed.tasks.volumes.labels import read_labels


def read(folder, text, **settings):
    (folder / "labels.csv").write_bytes(text.encode())
    return read_labels(folder / "labels.csv", SheetSettings(**settings))


def workbook(path, **sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@given(
    st.dictionaries(st.integers(0, 9999), st.integers(0, 1), min_size=1, max_size=8),
    st.sampled_from([",", ";", "\t", ", "]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r", "\r\n\r\n"]),
    st.sampled_from(["", "MGMT results, Zürich\n\n", "sep=;\n"]),
    st.sampled_from([("BraTS21ID", "MGMT_value"), ("PATIENT ID", "mgmt"), ('"id"', '"Label"')]),
    st.sampled_from(["{:05}", "{}", "{}.0", " {} "]),
    st.sampled_from(
        [("0", "1"), ("0.0", "1.0"), ("Unmethylated", "METHYLATED"), ("FALSE", "TRUE")]
    ),
)
def test_every_way_of_saving_gives_the_same_labels(
    tmp_path_factory, truth, comma, encoding, end, title, header, ids, words
):
    rows = [header, *((ids.format(case), words[label]) for case, label in truth.items())]
    path = tmp_path_factory.mktemp("sheet") / "labels.csv"
    path.write_bytes((title + end.join(map(comma.join, rows))).encode(encoding))
    stated_encoding = None if encoding.startswith("utf-8") else encoding
    labels = read_labels(path, SheetSettings(encoding=stated_encoding))
    assert labels.values == {case_key(f"{case:05}"): label for case, label in truth.items()}
    assert labels.faults == labels.left_out == []


def test_a_workbook_with_a_title_and_other_worksheets(tmp_path):
    rows = [
        ["Cohort"],
        [],
        [None, "Case", "MGMT"],
        [None, 7, 1.0],
        [],
        [None, "008", "unmethylated"],
    ]
    workbook(tmp_path / "a.xlsx", notes=[["nothing"]], data=rows)
    assert read_labels(tmp_path / "a.xlsx", SheetSettings()).values == {"7": 1, "8": 0}
    workbook(tmp_path / "a.xlsx", old=[["Case", "MGMT"]], data=rows)
    with pytest.raises(NeurofedError, match="old, data"):
        read_labels(tmp_path / "a.xlsx", SheetSettings())
    assert read_labels(tmp_path / "a.xlsx", SheetSettings(worksheet="Data")).values["7"] == 1


def test_everything_wrong_is_listed_in_one_pass(tmp_path):
    labels = read(
        tmp_path,
        "id,mgmt\n1,1\n001,0\n2,\n3,Indeterminate\n4,maybe\n,1\n1.2E+11,0\n5,0\n5,no\n6,12",
    )
    assert labels.values == {"5": 0}
    assert labels.left_out == ["2 (row 4): empty", "3 (row 5): Indeterminate"]
    expected = [
        "maybe",
        "no id",
        "rounded",
        "labels.cutoff",
        "unmethylated in row 3 and methylated in row 2",
    ]
    assert all(text in fault for text, fault in zip(expected, labels.faults, strict=True))


@pytest.mark.parametrize(
    "text", ["methylated?", "?methylated", "methylated (-)", "-methylated", "+", "2", "1%", "-1"]
)
def test_a_doubtful_label_is_not_guessed(tmp_path, text):
    labels = read(tmp_path, f"id,mgmt\n1,{text}")
    assert (labels.values, len(labels.faults)) == ({}, 1)


def test_unknown_headings_are_shown_with_the_settings_to_use(tmp_path):
    with pytest.raises(NeurofedError, match=r"be: MRN, MGMT promoter status\..*labels.id_column"):
        read(tmp_path, "Cohort\nMRN;MGMT promoter status\n1;1")


def test_a_workbook_that_is_damaged_inside(tmp_path):
    workbook(tmp_path / "a.xlsx", data=[["id", "mgmt"], *([n, 1] for n in range(3000))])
    with ZipFile(tmp_path / "a.xlsx") as whole, ZipFile(tmp_path / "b.xlsx", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, whole.read(name)[: 90_000 if "sheet2" in name else None])
    with pytest.raises(NeurofedError, match="damaged"):
        read_labels(tmp_path / "b.xlsx", SheetSettings())


def test_percentages_meet_the_sites_cutoff(tmp_path):
    text = "Nr;Anteil\na;12,5\nb;9.9 %\nc;<5\nd;10\ne;1\nf;<20"
    labels = read(tmp_path, text, id_column="nr", label_column="Anteil", cutoff=10)
    assert labels.values == {"a": 1, "b": 0, "c": 0, "d": 1, "e": 0}
    assert len(labels.faults) == 1
    with pytest.raises(NeurofedError, match="do not look like percentages"):
        read(tmp_path, "id,mgmt\na,0.45\nb,0.02", cutoff=10)
    book = workbook(tmp_path / "a.xlsx", data=[["id", "mgmt"], ["a", 0.45]])
    book["data"]["B2"].number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    assert read_labels(tmp_path / "a.xlsx", SheetSettings(cutoff=10)).values == {"a": 1}
    book["data"]["B2"].number_format = '0.0"%"'
    book.save(tmp_path / "a.xlsx")
    assert read_labels(tmp_path / "a.xlsx", SheetSettings(cutoff=10)).values == {"a": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,0\n2,1", "no header row"),
        ("id,case,mgmt\n1,2,1", "id or case"),
        ("id,mgmt\n1,0,5", "more cells than the header"),
    ],
)
def test_an_ambiguous_sheet_is_refused(tmp_path, text, message):
    with pytest.raises(NeurofedError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("name", ["AB/12 3", "../x", "Müller", "100", "a%20b"])
def test_an_id_finds_the_folder_that_convert_made_for_it(name):
    assert CaseFolder(Path(), file_name(name)).key == case_key(name) != case_key("10")


def test_the_competitions_sheet(real_data):
    labels = read_labels(real_data / "rsna/train_labels.csv", SheetSettings())
    assert (len(labels.values), labels.faults) == (585, [])
    assert labels.values[case_key("BraTS2021_00002")] == 1
