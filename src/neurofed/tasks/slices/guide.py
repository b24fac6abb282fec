"""What a kit's guide says of the images that a slices plan needs."""

from ...imaging.images import SUFFIXES
from ...settings.classes import class_key
from ..guide import block, bullets, joined, named, paragraph
from .settings import SlicePlan


def describe_images(plan: SlicePlan) -> str:
    first, second = plan.data.classes[:2]
    return joined(
        paragraph(
            "This plan classifies 2D MRI slices. It needs image files in one folder per class, and",
            "no label sheet. Inside each class folder, make one folder per patient:",
        ),
        block(
            [
                f"/path/to/data/{first}/P001/slice-12.png",
                f"/path/to/data/{first}/P001/slice-13.png",
                f"/path/to/data/{second}/P002/slice-40.png",
            ]
        ),
        "### The class folders",
        bullets(_folders(plan)),
        "### The images",
        bullets(_images(plan)),
    )


def _folders(plan: SlicePlan) -> list[str]:
    data = plan.data
    items = [
        f"The classes are {named(data.classes, 'and')}. Letter case, spaces, hyphens and "
        "underscores in a folder's name do not matter.",
        *(
            f"A folder called {named(folders)} also counts as `{name}`."
            for name, folders in data.merge.items()
            if folders and class_key(name) in map(class_key, data.classes)
        ),
    ]
    if data.leave_out:
        items.append(f"A folder called {named(data.leave_out)} is ignored.")
    items.append("You need not have every class. A class folder with any other name is an error.")
    if data.most_per_class:
        items.append(f"At most {data.most_per_class:,} of your images per class are used.")
    if plan.rules.external_validation:
        items.append("This plan trains nothing. It tests a finished model on your images.")
    elif data.split_folders and not data.always_folded:
        items.append(
            "The software chooses the test images. To choose them yourself, put all the class "
            "folders inside `Training/` and `Testing/`."
        )
    return items


def _images(plan: SlicePlan) -> list[str]:
    return [
        f"Each file holds one slice, and its name ends in {named(sorted(SUFFIXES))}. This plan "
        "does not read DICOM or NIfTI files.",
        "Give a patient's folder the same name under every class in which the patient has images.",
        "Patient folders keep a patient's images together, so that the model is not tested on a "
        "patient that it was trained on. If you do not know the patients, put the images directly "
        "into the class folders. The test results may then be too optimistic.",
        "This plan uses differential privacy. Without patient folders, its guarantee covers one "
        "image, and is much weaker for a patient with several images." * plan.private,
    ]
