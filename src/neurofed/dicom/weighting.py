"""What a series' image type and timings say of its weighting."""

from .traits import Traits

OTHER = "other"
SHORT_ECHO_MS, LONG_ECHO_MS = 30.0, 60.0
LONGEST_T1_REPETITION_MS = 1000.0
SHORTEST_PD_REPETITION_MS = 1800.0
# An inversion nulls fat below the first, fluid above the second, and gives T1 contrast between.
STIR_INVERSION_MS, FLAIR_INVERSION_MS = 350.0, 1400.0
# A gradient echo that waits longer than this is weighted by T2*.
LONGEST_T1_GRADIENT_ECHO_MS = 12.0
# A balanced steady state has a very short repetition and a large flip angle.
BALANCED_REPETITION_MS, BALANCED_FLIP = 12.0, 35.0

_NO_MAGNITUDE = {
    "a phase image": {"P", "PHASE", "PHASE_MAP", "FIELD_MAP"},
    "a real or imaginary image": {"R", "REAL", "I", "IMAGINARY"},
    "a fat or opposed-phase image": {"F", "FAT", "OP", "OPP_PHASE", "OUT_OF_PHASE", "OUT_PHASE"},
    "a projection": {"MIP", "MNIP", "MAX_IP", "MIN_IP", "PROJECTION", "PJN"},
    "a computed image": {"ADC", "SUB", "SUBTRACTION", "T1_MAP", "T2_MAP", "T2_STAR_MAP", "MAP"},
    "not an anatomical image": {"DIFFUSION", "PERFUSION", "SWI", "T2_STAR", "TOF", "ASL", "FMRI"},
}
# An enhanced file states its contrast.
_STATED = {"FLUID_ATTENUATED": "FLAIR", "T1": "T1w", "T2": "T2w", "PROTON_DENSITY": OTHER}


def why_no_magnitude(image_type: str) -> str:
    words = set(image_type.replace("IN PHASE", "").split())
    return next((cause for cause, marks in _NO_MAGNITUDE.items() if marks & words), "")


def weighting_of(traits: Traits, echo: float) -> str | None:
    """FLAIR, T1w, T2w or OTHER. None if the header does not tell."""
    stated = (name for word, name in _STATED.items() if word in traits.image_type.split())
    return _from_timings(traits, echo) or next(stated, None)


def _from_timings(traits: Traits, echo: float) -> str | None:
    repetition, inversion, scanning = traits.repetition, traits.inversion, traits.scanning.split()
    if "EP" in scanning:
        return OTHER
    if not 0 < echo < repetition:
        return None
    gradient = bool({"GR", "GRADIENT"} & set(scanning)) or 0 < traits.flip < 45 or repetition < 100
    if gradient and "SE" not in scanning:
        balanced = repetition < BALANCED_REPETITION_MS and traits.flip >= BALANCED_FLIP
        return OTHER if balanced or echo >= LONGEST_T1_GRADIENT_ECHO_MS else "T1w"
    if inversion >= FLAIR_INVERSION_MS:
        return "FLAIR" if echo >= LONG_ECHO_MS else None
    if inversion >= STIR_INVERSION_MS:
        return "T1w" if echo <= SHORT_ECHO_MS else None
    if repetition <= LONGEST_T1_REPETITION_MS:
        return "T1w" if echo <= SHORT_ECHO_MS else None
    # Some scanners record a fat-suppression pulse as a short inversion, whatever the sequence.
    if "IR" in scanning or inversion > 100:
        return OTHER if inversion else None
    if echo >= LONG_ECHO_MS:
        return "T2w"
    return OTHER if repetition >= SHORTEST_PD_REPETITION_MS else None
