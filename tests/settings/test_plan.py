import re

import pytest

from builders import MGMT_PLAN, ROOT, SLICES_PLAN
from neurofed.errors import NeurofedError
from neurofed.settings.classes import class_key
from neurofed.settings.schema import keys
from neurofed.settings.site import SiteSettings, read_site_settings
from neurofed.strategies import STRATEGIES
from neurofed.tasks.registry import read_plan
from neurofed.tasks.slices.settings import SlicePlan, SliceRunnerSettings
from neurofed.tasks.volumes.settings import VolumePlan, VolumeRunnerSettings

TEXT = SLICES_PLAN.read_text()
PLAN = read_plan(SLICES_PLAN)


def edited(tmp_path, *changes):
    text = TEXT
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "plan.yaml").write_bytes(text.encode())
    return read_plan(tmp_path / "plan.yaml")


def test_the_active_plan_is_the_shipped_one():
    assert read_plan(ROOT / "plan/plan.yaml") == read_plan(MGMT_PLAN)


def test_leaving_out_a_model_or_training_setting_changes_nothing():
    assert PLAN.runner == SliceRunnerSettings()


def test_a_released_mgmt_plan_keeps_its_preparation_its_head_and_its_one_split(tmp_path):
    added = "focus|folds|keep|rounds_need_patients|label|covariates|head|taps|lstm_units"
    text = re.sub(rf"(?m)^ *({added}):.*", "", MGMT_PLAN.read_text())
    (tmp_path / "plan.yaml").write_text(text.replace("format: 4", "format: 3"))
    plan = read_plan(tmp_path / "plan.yaml")
    assert plan.runner == VolumeRunnerSettings()
    assert (plan.runner.model.head, plan.data.volumes.focus) == ("ridge_lstm", "head")
    assert (plan.data.folds, plan.rules.keep, plan.rules.rounds_need_patients) == (0, "best", 0)


def test_the_reference_explains_every_setting():
    page = (ROOT / "docs/plan.md").read_text()
    paths = [*keys(SlicePlan), *keys(VolumePlan), *keys(SiteSettings)]
    paths += [key for kind in STRATEGIES.values() for key in keys(kind)]
    leaves = {key[-1] for key in paths if not any(key == other[:-1] for other in paths)}
    assert {name for name in leaves - {"settings"} if f"`{name}`" not in page} == set()


@pytest.mark.parametrize(
    "change",
    [
        (" lr: 0.001", " lr: 1e-3"),
        ("batch_size: 64", "batch_size: '64'"),
        ("batch_size: 64", "batch_size: 64.0"),
        ("optimizer: adam", "optimizer: Adam"),
        ("macro_f1", "Macro-F1"),
        ("mirror: true", "mirror: Yes"),
        ("\n", "\r\n"),
        ("# slices-quick:", "\ufeff# slices-quick:"),
        ("Collaborator\n", "Collaborator\n  settings:\n"),
    ],
)
def test_a_plan_as_people_save_it_reads_the_same(tmp_path, change):
    assert edited(tmp_path, change) == PLAN


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch_size:", "batchsize:", "nearest valid one is task_runner.settings.training.batch_"),
        ("    seed: 0", "    dropout: 0.1", "task_runner.settings.model.dropout"),
        ("batch_size: 64", "batch_size: many", "batch_size: .*integer.*'many'"),
        ("batch_size: 64", "batch_size: yes", "batch_size: cannot be true or false"),
        (" lr: 0.001", " lr: .nan", "lr: .*finite"),
        (" lr: 0.001", " lr: 0.001\n      lr: 0.1", "lr is set twice"),
        ("test_share: 0.15", "test_share: 0.9", "nothing to train on"),
        ("glioma, meningioma", "yes, no", "in quotes"),
        ("glioma, meningioma", "glioma, No Tumor", "differ only in case"),
        ("use_tls: true", "use_tls: false", "use_tls: must be true"),
        ("client_auth: true", "client_auth: false", "require_client_auth: must be true"),
        ("    run_folder", "    secure_aggregation: true\n    run_folder", "hides nothing"),
        ("save/best.pbuf", "save/init.pbuf", "must differ"),
        ("src.neurofed.federation.pipeline", "openfl.pipelines", "stock OpenFL"),
        ("network:", "connector: {}\nnetwork:", "connector: unknown key"),
    ],
)
def test_a_fault_is_named(tmp_path, old, new, message):
    with pytest.raises(NeurofedError, match=message):
        edited(tmp_path, (old, new))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"balance": "augment"}, "needs train_from: all"),
        ({"classes": ["glioma", "notumor"]}, "plan switch -n slices"),
        ({"head": "paper", "rounds_to_train": 0}, "at least one round"),
        ({"focus": "head"}, "needs focus: tumour"),
        ({"folds": 1}, "should be 2 to 20"),
        ({"folds": 5, "epsilon": 3}, "folds do not go with privacy.epsilon"),
        ({"covariates": {"mgmt": {"values": ["a", "b"]}}}, "is the label itself"),
        ({"covariates": {"age": {"usual": 50}}}, "write a number as"),
        ({"image_size": 64}, "does not name one setting"),
    ],
)
def test_a_fault_of_an_mgmt_plan_is_named(changes, message):
    with pytest.raises(NeurofedError, match=message):
        read_plan(MGMT_PLAN).with_settings(changes)


@pytest.mark.parametrize("path", sorted(ROOT.glob("plan/plans/*")), ids=lambda path: path.name)
def test_only_the_papers_plans_go_unmasked(path):
    assert read_plan(path / "plan.yaml").rules.masking != path.name.startswith("paper-")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_plan_of_any_format_is_masked_unless_it_says_otherwise(tmp_path, version):
    plan = edited(tmp_path, ("format: 4", f"format: {version}"), ("    masking: true\n", ""))
    assert plan.rules.masking


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"epsilon": 1, "train_from": "all", "head": "dense"},
            "a closed-form head, train_from: null",
        ),
        ({"backbone": "vgg16+resnet50"}, "needs head: dense"),
        ({"merge": {"tumor": ["Glioma"]}, "leave_out": ["glioma"]}, "name a folder twice"),
    ],
)
def test_settings_that_do_not_go_together(changes, message):
    with pytest.raises(NeurofedError, match=message):
        PLAN.with_settings(changes)


def test_all_faults_are_named_at_once(tmp_path):
    with pytest.raises(NeurofedError, match=r"(?s)rounds_to_train.*dropout"):
        edited(
            tmp_path,
            ("rounds_to_train: 30", "rounds_to_train: -2"),
            ("dropout: 0.2", "dropout: -1"),
        )


def test_a_setting_is_changed_by_its_key_or_the_end_of_its_path():
    plan = PLAN.with_settings({"lr": "1e-2", "model.dropout": 0, "classes": [0, 1]})
    assert (plan.runner.training.lr, plan.runner.model.dropout) == (0.01, 0)
    assert plan.data.classes == ["0", "1"]


@pytest.mark.parametrize(("key", "hint"), [("epochs", "local_epochs"), ("template", " or ")])
def test_an_unknown_or_ambiguous_change_suggests_a_key(key, hint):
    with pytest.raises(NeurofedError, match=hint):
        PLAN.with_settings({key: 1})


def test_spellings_of_a_class():
    assert len({class_key(name) for name in ("No Tumor", "no_tumor", "notumor", "NO-TUMOR")}) == 1
    assert len({class_key(name) for name in ("MGMT+", "MGMT-", "MGMT")}) == 3


def test_site_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert read_site_settings().cache == tmp_path / "neurofed"
    (tmp_path / "site.yaml").write_text("device: cuda:1\ncache: here\n")
    assert read_site_settings().device == "cuda:1"
    assert read_site_settings("cpu") == SiteSettings(device="cpu", cache=tmp_path / "here")
    with pytest.raises(NeurofedError, match="device"):
        read_site_settings("gpu")
