"""A user's slip gets its cause, and no traceback."""

import pytest

from builders import invoke, noise, save_image
from neurofed.datasets.splits import read_record
from neurofed.errors import NeurofedError

pytestmark = pytest.mark.usefixtures("in_workspace")


def refusal(*arguments):
    return invoke(*arguments, succeeds=False)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("check images --plan mgmt", "For images, use the slices plan"),
        ("sim --set lr=2027-13-45", "not valid YAML"),
        ("phantom x --format nifti --prevalence nan", "not a number from 0 to 1"),
        ("phantom x --format nifti --signal nan", "not a number from 0 to 1"),
        ("status run", "No aggregator has written"),
    ],
)
def test_commands(tmp_path, command, cause):
    save_image(tmp_path / "images/a/1.png", noise(0))
    (tmp_path / "run").mkdir()
    (tmp_path / "run/status.json").write_text('{"format": 1, "st')
    assert cause in refusal(*command.split())


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("north: scans", "utf-8", "north,/data"),
        ("north,scans", "utf-8-sig", "no byte-order mark"),
        ("north,scans", "utf-16", "Save it as UTF-8"),
    ],
)
def test_a_list_of_data_folders_that_fx_cannot_read(tmp_path, text, encoding, cause):
    (tmp_path / "plan").mkdir()
    (tmp_path / "plan/data.yaml").write_text(text, encoding)
    assert cause in refusal("doctor")


def test_a_truncated_record_of_splits(tmp_path):
    (tmp_path / "splits-0.json").write_text('{"format": 1, "spl')
    with pytest.raises(NeurofedError, match="is damaged"):
        read_record(tmp_path / "splits-0.json", "splits")
