import pytest

from builders import noise, save_image
from neurofed.datasets.cases import labels_of
from neurofed.errors import NeurofedError
from neurofed.tasks.slices.folders import class_names, find_labelled


def tree(root, *names):
    for name in names:
        save_image(root / name, noise(0), format="PNG")
    return root


def test_clutter_is_passed_over_and_other_files_are_reported(tmp_path):
    clutter = [".DS_Store", "a/Thumbs.db", "__MACOSX/a/1.png", "a/.ipynb_checkpoints/1.png"]
    tree(tmp_path, "a/1.PNG", "a/._1.PNG", "b/2.JPEG", "b/3.dcm", "loose.png", *clutter)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    files, unused = find_labelled(tmp_path)
    assert [file.path.name for file in files] == ["1.PNG", "2.JPEG"]
    assert sorted(path.name for path in unused) == ["3.dcm", "loose.png"]


def test_split_class_and_patient_come_from_the_folders(tmp_path):
    tree(tmp_path, "Training/no_tumor/p1/1.png", "Training/glioma/1.png", "test/No Tumor/1.png")
    files, _ = find_labelled(tmp_path)
    assert [(file.split, file.patient) for file in files] == [
        ("train", None),
        ("train", "p1"),
        ("test", None),
    ]
    assert class_names(files) == ["glioma", "no_tumor"]
    assert labels_of(files, ["meningioma", "notumor", "Glioma"]) == [2, 1, 1]


def test_an_unknown_class_lists_the_known_ones(tmp_path):
    files, _ = find_labelled(tree(tmp_path, "gloima/1.png"))
    with pytest.raises(NeurofedError, match=r"(?s)glioma, notumor.*gloima"):
        labels_of(files, ["glioma", "notumor"])


@pytest.mark.parametrize(
    ("names", "message"),
    [(["1.png"], "no images in class folders"), (["Training/a/1.png", "extra/1.png"], "extra")],
)
def test_an_ambiguous_layout_is_refused(tmp_path, names, message):
    with pytest.raises(NeurofedError, match=message):
        find_labelled(tree(tmp_path, *names))
