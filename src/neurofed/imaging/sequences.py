"""The four MRI sequences, and the names of a case's files."""

import hashlib
import re
from urllib.parse import quote

SEQUENCES = ("FLAIR", "T1w", "T1wCE", "T2w")
TUMOUR_MASK = "seg"
BRAIN_MASK = "brain_mask"
# The region whose features are pooled, as `prepare` writes it.
FOCUS = "focus"

# The names that BraTS, UPENN-GBM, UCSF-PDGM and LUMIERE use, without punctuation.
_ROLES = {
    **{name.lower(): name for name in (*SEQUENCES, TUMOUR_MASK)},
    **{"t2f": "FLAIR", "t2flair": "FLAIR", "t1": "T1w", "t1n": "T1w", "t1pre": "T1w", "t2": "T2w"},
    **dict.fromkeys(("t1ce", "t1c", "t1+c", "t1gd", "t1wgd", "t1gad", "t1post", "ct1"), "T1wCE"),
    **dict.fromkeys(("brainmask", "brainsegmentation"), BRAIN_MASK),
    "tumorsegmentation": TUMOUR_MASK,
}
_LONGEST_NAME = 120


def role_of(stem: str, case: str = "") -> str | None:
    """The sequence or mask that a file holds, if it is called `t1ce`, or `CASE_t1ce` and so on."""
    bare = re.sub(rf"^{re.escape(case.lower())}[_-]", "", stem.lower())
    # T1-C can mean with contrast or without.
    return None if bare == "t1-c" else _ROLES.get(re.sub(r"[ _-](?=.)", "", bare))


def file_name(text: str) -> str:
    """A name that stays inside its folder, is not hidden, and differs whenever the text does."""
    name = re.sub(r"^[.~]", lambda first: f"%{ord(first[0]):X}", quote(text, safe=" +"))
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
