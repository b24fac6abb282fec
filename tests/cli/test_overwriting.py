"""Commands replace only their own unedited outputs, and only with complete ones."""

import shutil
from pathlib import Path

import pytest

import builders
from neurofed.errors import NeurofedError
from neurofed.imaging.nifti import write_volume
from neurofed.reporting.progress import ProgressDisplay
from neurofed.simulation.run_folder import claim, claim_comparison, clear
from neurofed.tasks.volumes.phantoms import Cohort, scan_case
from scans import put

CHECK = "check images --plan slices-quick"
PREDICT = "predict run/model.safetensors images --out p.csv"
EVALUATE = "evaluate model.safetensors images --out e.json"
CONVERT = "convert dicom converted"


@pytest.fixture(autouse=True)
def inputs(in_workspace, finished_run, phantoms):
    shutil.copytree(finished_run[0], "run")
    shutil.copy("run/model.safetensors", ".")
    for directory in phantoms.glob("*/"):
        (patient := Path("images", directory.name, f"{directory.name}-1")).mkdir(parents=True)
        for image in sorted(directory.iterdir())[:2]:
            shutil.copy(image, patient)
    put(Path("dicom"), None, "p1")


def invoke(command, succeeds=True):
    return builders.invoke(*command.split(), succeeds=succeeds)


def read_files():
    paths = (path for path in Path().rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if not path.name.startswith(".")}


def remove_records():
    """Release 0.4 wrote none."""
    for path in list(Path().rglob(".*.neurofed")):
        path.unlink()


def add_column(path):
    path.write_bytes(path.read_bytes().replace(b"\r\n", b",note\r\n") + b" ")


def assert_refused(command, path):
    before = read_files()
    output = invoke(command, succeeds=False)
    assert f"would replace these files:\n  {path} " in output
    assert "Choose another output path" in output
    assert output.startswith("Error"), "Progress was shown before the refusal."
    assert read_files() == before


@pytest.mark.parametrize(
    ("command", "output_name", "is_recognised_without_record"),
    [
        (PREDICT, "p.csv", True),
        (PREDICT, "p-patients.csv", True),
        (f"{PREDICT} --explain", "p-explained/glioma/glioma-1/00000.png.png", False),
        (EVALUATE, "e.json", True),
        ("report run --out r.html", "r.html", True),
        (CHECK, "check/findings.csv", True),
        (CHECK, "check/contact-001.png", True),
        (CONVERT, "converted/conversion.csv", True),
        ("certs request north", "col_north.csr", True),
    ],
)
def test_an_output_is_replaced_until_it_is_edited(
    command, output_name, is_recognised_without_record
):
    path = Path(output_name)
    assert ".staging" not in invoke(command)
    if is_recognised_without_record:
        remove_records()
        content = path.read_bytes()
        invoke(command)
        assert next(path.parent.glob(f".replaced/*/{path.name}")).read_bytes() == content
    invoke(command)
    add_column(path)
    assert_refused(command, path)
    if path.suffix not in (".html", ".png"):
        remove_records()
        assert_refused(command, path)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (PREDICT, "p-patients.csv"),
        (f"{PREDICT} --explain", "p-explained/mine.png"),
        (EVALUATE, "e.html"),
        ("report run", "run/report.html"),
        ("report run --out index.html --export tables", "index.html"),
        (CHECK, "check/findings.csv"),
        (CONVERT, "converted/conversion.csv"),
        ("compare --plan slices-quick --data images --out compared", "compared/comparison.json"),
        ("compare --plan slices-quick --data images --out compared", "compared/report.html"),
    ],
)
def test_a_users_file_at_an_output_path_is_kept(command, name):
    claim_comparison(Path("compared"), None).close()
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    assert_refused(command, name)


def test_evaluate_keeps_a_runs_results_and_its_own_figures():
    assert_refused(EVALUATE.replace("e.json", "run/results.json"), "run/results.json")
    assert "both the JSON file and the report" in invoke(EVALUATE.replace("json", "html"), False)


def test_check_removes_only_its_own_contact_sheets():
    invoke(CHECK)
    Path("check/contact-notes.png").write_text("mine")
    invoke(CHECK)
    assert Path("check/contact-notes.png").read_text() == "mine"


def test_convert_keeps_a_users_volume_and_resumes_after_an_interruption(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("neurofed.dicom.outputs.Outputs.record", interrupt)
        invoke(CONVERT, succeeds=False)
    [volume] = Path("converted").glob("*/*.nii.gz")
    invoke(CONVERT)
    (users_volume := "other" / volume.relative_to("converted")).parent.mkdir(parents=True)
    users_volume.write_text("mine")
    assert f"{users_volume} was not written" in invoke("convert dicom other", succeeds=False)
    assert users_volume.read_text() == "mine"


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize("name", ["plan.yaml", "workspace/labels.csv", "logs/notes.txt"])
def test_sim_keeps_what_a_user_has_edited_or_added_in_a_run(name, has_record):
    if not has_record:
        remove_records()
    with Path("run", name).open("a") as file:
        file.write("# mine\n")
    before = read_files()
    with pytest.raises(NeurofedError, match=name), claim(Path("run"), True, None):
        pass
    assert read_files() == before


def test_sim_restarts_a_killed_run():
    remove_records()
    Path("run/model.safetensors").unlink()
    Path("run/workspace/src").mkdir()
    Path("run/workspace/src/neurofed").symlink_to(Path("images").absolute())
    with claim(Path("run"), False, None):
        clear(Path("run"))
    assert not any(path.parts[0] == "run" for path in read_files())
    assert len(list(Path("images").rglob("*.png"))) == 8


def test_sim_keeps_a_plan_that_was_saved_beside_a_failed_run():
    with pytest.raises(KeyboardInterrupt), claim(Path("failed"), False, None):
        interrupt()
    Path("failed/plan.yaml").write_text("mine")
    with pytest.raises(NeurofedError, match=r"plan\.yaml"), claim(Path("failed"), False, None):
        pass


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("command", "stage", "has_earlier_output"),
    [
        (CHECK, "Reading images", False),
        (CHECK, "Reading images", True),
        (f"{PREDICT} --explain", "Explaining", True),
        ("phantom out --format nifti --cases 3 --size 32", "Drawing cases", False),
        ("slice cases out --jobs 1", "Slicing cases", False),
        ("prepare cases out", "Preparing cases", False),
    ],
)
def test_an_interrupted_command_leaves_the_earlier_output_or_none(
    monkeypatch, command, stage, has_earlier_output
):
    for name, volume in scan_case(Cohort(size=32), 0).items():
        write_volume(Path("cases/a", f"{name}.nii.gz"), volume)
    if has_earlier_output:
        invoke(command)
        shutil.rmtree("images/glioma")

    def show(_display, shown_stage, done=0, _total=None):
        if shown_stage == stage and (done or stage == "Explaining"):
            interrupt()

    before = read_files()
    with monkeypatch.context() as patch:
        patch.setattr(ProgressDisplay, "show", show)
        assert "Aborted" in invoke(command, succeeds=False)
    assert read_files() == before
    assert not list(Path().rglob("*.staging"))
