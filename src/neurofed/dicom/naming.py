"""Naming one series from its own header. contrast.py then weighs a visit's T1 scans together."""

from pathlib import PurePath

from ..imaging.sequences import SEQUENCES
from .rules import Rules, as_words, without_accents
from .series import INFERRED, Series
from .weighting import OTHER, weighting_of, why_no_magnitude

# A brain measures more than 110 mm in every direction.
THINNEST_SCAN_MM = 60.0


def name_series(series: Series, rules: Rules) -> None:
    """Set its sequence, or else why it has none. A T1 is T1w here, with or without contrast."""
    traits, folder = series.traits, PurePath(series.folder).name
    if traits.modality not in ("MR", "") and folder not in SEQUENCES:
        return
    stated = next((name for name in (folder, traits.description) if name in SEQUENCES), None)
    ruled = stated or _ruled(series, rules)
    if ruled == OTHER:
        return
    texts = [without_accents(as_words(t)) for t in (traits.description, traits.protocol, folder)]
    texts = [rules.without("ignored", text) for text in texts]
    timed = weighting_of(traits, series.echo_time)
    # A protocol or a folder may be the whole visit's, so it counts only where nothing else does.
    usable = texts[: 1 if timed else None]
    text, named = next(((t, n) for t in usable if (n := _described(t, rules))), (texts[0], None))
    sequence = ruled or _agreed(named, timed, series)
    if sequence == OTHER:
        return
    if cause := why_no_magnitude(traits.image_type) or (not stated and _why_too_thin(series)):
        series.rule_out(sequence, cause)
    elif not ruled and rules.found("other_region", text) and not rules.found("head", text):
        series.rule_out(sequence, "its description names another part of the body")
    elif not ruled and (region := _other_region(series, text, rules)):
        series.elsewhere = True
        series.doubt = f"its header says that it shows {region}"
    elif sequence is None:
        series.doubt = series.doubt or "neither its description nor its timings name it"
    elif ruled:
        series.name_as(ruled)
    else:
        series.sequence, series.contrast = sequence, _contrast(text, rules)
        series.described = named == sequence
        if not series.described:
            series.state(INFERRED, f"named {sequence} from its timings")


def _ruled(series: Series, rules: Rules) -> str | None:
    text = as_words(series.traits.description + " agent" * bool(series.traits.contrast))
    return next((rule.sequence for rule in rules.sites_rules if rule.fits(text)), None)


def _described(text: str, rules: Rules) -> str | None:
    t1, t2 = rules.found("t1", text), rules.found("t2", text)
    if rules.found("other", text) or (t2 and not t1 and rules.found("gradient_echo", text)):
        return OTHER
    # A "T1 FLAIR" is T1-weighted.
    if t1:
        return None if t2 else "T1w"
    if rules.found("flair", text):
        return "FLAIR"
    if t2:
        return None if rules.found("inversion", text) else "T2w"
    return OTHER if rules.found("proton_density", text) else None


def _agreed(named: str | None, timed: str | None, series: Series) -> str | None:
    if named in (None, OTHER, timed) or timed is None:
        return named or timed
    inverted, planar = series.traits.inversion > 0, "EP" in series.traits.scanning.split()
    match named, timed:
        # Radiographers call FLAIR a T2, a T1 with an inversion a FLAIR, and T2* or PD a T2.
        case ("T2w", "FLAIR") | ("FLAIR", "T1w") if inverted:
            return timed
        case "T2w", "other" if not planar:
            return OTHER
        # Anonymisers drop the inversion time.
        case ("FLAIR", "T2w") | ("T1w", "other") if not (inverted or planar):
            return named
    series.doubt = f"its description says {named}, but its timings do not"
    return None


def _contrast(text: str, rules: Rules) -> bool | None:
    given = rules.found("with_contrast", rules.without("without_contrast", text))
    return None if given == rules.found("without_contrast", text) else given


def _why_too_thin(series: Series) -> str:
    if series.head_sized and series.depth_mm < THINNEST_SCAN_MM:
        return f"it covers only {series.depth_mm:.0f} mm"
    return ""


def _other_region(series: Series, description: str, rules: Rules) -> str:
    """The most particular text that names a region decides."""
    for said in (description, series.traits.body_part, series.traits.study_description):
        text = without_accents(as_words(said))
        if rules.found("head", text):
            break
        if rules.found("other_region", text):
            return said
    return ""
