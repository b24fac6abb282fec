import pytest

from neurofed.datasets.cases import Demographics
from neurofed.datasets.findings import Findings
from neurofed.settings.endpoint import Endpoint
from neurofed.settings.site import SheetSettings
from neurofed.tasks.volumes.demographics import UNREAD, read_demographics


def read(tmp_path, text, label="MGMT", **sheet):
    (path := tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    found = Findings()
    people = read_demographics(path, SheetSettings(**sheet), Endpoint(label=label), found)
    return people, found.notes[UNREAD]


@pytest.mark.parametrize(
    ("text", "sheet"),
    [
        ("id,age,sex\n1,67,female\n2,,M\n", {}),
        ("ID;Alter;Geschlecht\n1;67,4;w\n2;n/a;männlich\n", {}),
        ("id,Age at MRI,Gender\n1,067Y,F\n2,unknown,Male\n", {}),
        (
            "id,yrs,s\n1,67,2\n2,,1\n",
            {
                "columns": {"age": "yrs", "sex": "s"},
                "words": {"sex": {"male": ["1"], "female": ["2"]}},
            },
        ),
    ],
)
def test_age_and_sex_as_sheets_have_them(tmp_path, text, sheet):
    assert read(tmp_path, text, **sheet) == (
        {"1": Demographics(67, True), "2": Demographics(None, False)},
        [],
    )


def test_what_cannot_be_read_is_noted_and_stops_nothing(tmp_path):
    assert read(tmp_path, "id,MGMT\n1,1\n") == ({}, [])
    people, notes = read(tmp_path, "id,age,sex\n1,999,1\n2,40,f\n")
    assert (people, len(notes)) == ({"2": Demographics(40, True)}, 2)


def test_a_label_is_no_baseline_for_itself(tmp_path):
    assert read(tmp_path, "id,age,sex\n1,40,f\n", label="Sex")[0] == {"1": Demographics(40, None)}
