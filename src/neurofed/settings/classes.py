"""When two spellings name the same class."""

import re
import unicodedata
from typing import Annotated

from pydantic import AfterValidator, Field

MOST_CLASSES = 100


def class_key(name: str) -> str:
    """Drop case, spaces, underscores and inner hyphens. `MGMT-` stays apart from `MGMT`."""
    return re.sub(r"[\s_]|-(?=.)", "", unicodedata.normalize("NFKC", name).casefold())


def _distinct(names: list[str]) -> list[str]:
    if len(set(map(class_key, names))) < len(names):
        raise ValueError("two names differ only in case, spaces, hyphens or underscores")
    return names


Classes = Annotated[
    list[str], Field(min_length=2, max_length=MOST_CLASSES), AfterValidator(_distinct)
]
