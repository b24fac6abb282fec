"""The mechanism that lets a command replace only its own unedited output."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurofed.errors import NeurofedError
from neurofed.outputs import OutputSet, create_output_directory, replace_output
from neurofed.unrecorded_outputs import RECOGNISERS

pytestmark = pytest.mark.usefixtures("in_workspace")
SHEET = Path("p.csv")


def write_output(path, text, kind="predictions", inputs=()):
    with replace_output(path, kind, inputs) as staged_path:
        staged_path.write_text(text)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["run", "crash", "edit", "delete"]), st.sampled_from(["a", "b", "c"])
        ),
        max_size=12,
    )
)
def test_no_sequence_of_runs_and_edits_loses_an_edit_or_refuses_an_unedited_output(events):
    with TemporaryDirectory() as temporary:
        directory, expected = Path(temporary), {}
        outputs = OutputSet(directory / "a", "predictions", ["b", "c"])
        for index, (event, name) in enumerate(events):
            if event == "edit":
                expected[name] = f"user {index}"
                (directory / name).write_text(expected[name])
            elif event == "delete":
                expected.pop(name, None)
                (directory / name).unlink(missing_ok=True)
            elif any(text.startswith("user") for text in expected.values()):
                with pytest.raises(NeurofedError, match="would replace"), outputs.replace():
                    pytest.fail("The work started before the refusal.")
            elif event == "crash":
                with pytest.raises(KeyboardInterrupt), outputs.replace() as staging_directory:
                    (staging_directory / name).write_text("partial")
                    raise KeyboardInterrupt
            else:
                expected = dict.fromkeys(("a", name), f"run {index}")
                with outputs.replace() as staging_directory:
                    for written_name, text in expected.items():
                        (staging_directory / written_name).write_text(text)
            paths = set(directory.iterdir()) - {outputs.record_path}
            assert {path.name: path.read_text() for path in paths} == expected


@pytest.mark.parametrize("kind", RECOGNISERS)
@pytest.mark.parametrize(
    "content", [b"", b"\r\n", b"[]\n", b"\xff\x00\x89", b"BraTS21ID,MGMT_value\r\n00002,1\r\n"]
)
def test_a_users_file_is_not_recognised_as_any_kind_of_output(kind, content):
    SHEET.write_bytes(content)
    with pytest.raises(NeurofedError, match=r"p\.csv was not written by this command"):
        write_output(SHEET, "new", kind)
    assert SHEET.read_bytes() == content


@pytest.mark.parametrize(
    ("create_link", "cause"), [(os.symlink, "symbolic link"), (os.link, "is an input")]
)
def test_a_link_to_an_input_is_refused(create_link, cause):
    Path("labels.csv").write_text("labels")
    create_link("labels.csv", SHEET)
    with pytest.raises(NeurofedError, match=cause):
        write_output(SHEET, "new", inputs=[Path("labels.csv")])
    assert SHEET.samefile("labels.csv")


def test_an_earlier_output_is_kept_from_another_command_and_while_it_is_an_input():
    write_output(SHEET, "old")
    with pytest.raises(NeurofedError, match="is an input"):
        write_output(SHEET, "new", inputs=[SHEET.absolute()])
    with pytest.raises(NeurofedError, match="not written by this command"):
        write_output(SHEET, "new", kind="report")
    assert SHEET.read_text() == "old"


@pytest.mark.parametrize("name", ["p.csv", "undeclared.csv"])
def test_a_file_that_appears_during_the_work_is_kept(name):
    with pytest.raises(NeurofedError, match=name), replace_output(SHEET, "report") as staged_path:
        staged_path.with_name(name).write_text("new")
        Path(name).write_text("user")
    assert Path(name).read_text() == "user"


def test_an_output_can_be_replaced_in_a_copy_of_its_directory():
    write_output("first" / SHEET, "old")
    shutil.copytree("first", "second", copy_function=shutil.copy)
    write_output("second" / SHEET, "new")
    assert ("second" / SHEET).read_text() == "new"


def test_a_killed_process_leaves_a_directory_that_the_next_run_can_use():
    program = (
        "import os, pathlib; from neurofed.outputs import create_output_directory\n"
        "with create_output_directory(pathlib.Path('out')) as staging_directory:\n"
        "    (staging_directory / 'partial').touch(); os._exit(3)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 3
    assert [path.name[0] for path in Path("out").iterdir()] == ["."]
    with create_output_directory(Path("out")) as staging_directory:
        (staging_directory / "whole").touch()
        with pytest.raises(NeurofedError, match="not empty"), create_output_directory(Path("out")):
            pass
    assert list(Path("out").iterdir()) == [Path("out/whole")]
