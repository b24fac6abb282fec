"""What a series is."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from pydicom import Dataset, uid

from builders import run
from neurofed.dicom.contrast import T1Scans
from neurofed.dicom.naming import name_series
from neurofed.dicom.rules import read_rules
from neurofed.dicom.series import Series
from neurofed.dicom.traits import Traits
from neurofed.dicom.writing import write_series
from neurofed.errors import NeurofedError
from neurofed.tasks.volumes.phantoms import Cohort, scan_case
from scans import RULES, TIMINGS, converted, datasets, head, marks_in, put, questions, scan
from series_lists import outcomes, write_series_list


def named(description, rules=RULES, echo=0, **traits):
    series = Series("s", traits=Traits(description=description, **traits), echo_time=echo)
    name_series(series, rules)
    T1Scans([series]).settle({})
    return series.role


DESCRIPTIONS = {
    "T1wCE": "t1_mprage_post; Ax T1 +C; T1 GD; sT1W_3D_TFE KM; T1c; AX 3D FSPGR C+; T1 MDC; "
    "Ax T1 +C pre-op; T1 POST GAD NO ANGLE; BRAIN W/WO AX T1 POST; T1AXgado; T1 mit KM; "
    "T1 après injection; AX T1 POST GD FLAIR; T1 post w/o FS; T1 con contraste; T1 fat sat post",
    "T1w": "t1_mprage_sag; Ax T1 FLAIR; T1 pre contrast; T1 w/o contrast; MP-RAGE; Ax T1 post-op; "
    "T1 posterior fossa; T1 ohne KM; T1 sans gado; T1 senza mdc; Ax T1 -C; T1 pre gd; "
    "BRAIN W/WO CONTRAST AX T1; T1 FOV 24 cm; T1 non-contrast; t1 nativ; T1 prä-OP",
    "FLAIR": "T2 FLAIR; t2_tirm_dark-fluid; 3D_Brain_VIEW_FLAIR; Ax FLAIR post; FLAIR repeat1",
    "T2w": "t2_tse_tra; Ax T2 PROPELLER; T2W_TSE; AxT2; T2 post; Ax PD/T2",
    None: "ep2d_diff_ADC; Ax T2* GRE; t2_swi_tra; T1 map; T1 +C SUB; T12; t2_swi3d_tra; "
    "t2_ci3d_tra; Ax T2 MPGR; Sag T2 cervical; T2 C-SPINE; FAT: Ax T1; t1_vibe_dixon_tra_F; PD",
}


@pytest.mark.parametrize("sequence", DESCRIPTIONS)
def test_descriptions(sequence):
    found = {text: named(text) for text in DESCRIPTIONS[sequence].split("; ")}
    assert found == dict.fromkeys(found, sequence)


@pytest.mark.parametrize(
    ("description", "repetition", "echo", "inversion", "scanning", "sequence"),
    [
        ("AXIAL FSE", 4000, 100, 0, "SE", "T2w"),
        ("3D FSE AX", 4800, 390, 1650, "IR", "FLAIR"),
        ("Brain routine 2", 550, 12, 0, "SE", "T1w"),
        ("volume Gd", 2300, 3, 900, "GR IR", "T1wCE"),
        ("t2_tirm_tra", 9000, 90, 2500, "SE IR", "FLAIR"),
        ("FLAIR post", 2000, 20, 800, "IR", "T1wCE"),
        ("Ax FLAIR", 9000, 120, 0, "SE", "FLAIR"),
        ("AXIAL FSE", 3000, 14, 0, "SE", None),
        ("Ax T2", 700, 20, 0, "GR", None),
        ("Ax T2", 4000, 60, 180, "IR", None),
        ("routine", 8000, 80, 0, "EP SE", None),
        ("Ax T1", 4000, 100, 0, "SE", None),
    ],
)
def test_timings(description, repetition, echo, inversion, scanning, sequence):
    timings = {"repetition": repetition, "inversion": inversion, "scanning": scanning}
    assert named(description, echo=echo, **timings) == sequence


def test_a_site_can_add_rules_and_words(tmp_path):
    def rules(text):
        (tmp_path / "rules.yaml").write_text(text)
        return read_rules(tmp_path / "rules.yaml")

    assert named("Hirn_2", rules("rules:\n- {sequence: FLAIR, all: [hirn 2]}")) == "FLAIR"
    assert named("T1 varjo", rules("rules: []\nwords: {agent: [varjo]}")) == "T1wCE"
    with pytest.raises(NeurofedError, match="Rule 1"):
        rules("rules:\n- {sequence: FLAIR, all: ['(']}")
    # A workspace of release 0.3 has that release's rules, which must not outrank the timings.
    released = r"rules: [{sequence: T2w, all: ['\w*t2(?!\d)\w*'], none: ['tirm|stir|pd']}]"
    assert named("t2_ci3d_tra", rules(released)) is None


def agent_sequence():
    item = Dataset()
    item.CodeMeaning = "Gadolinium"
    return [item]


@pytest.mark.parametrize(
    "tags",
    [
        {"ContrastBolusAgent": "Dotarem"},
        {"ContrastBolusAgentSequence": agent_sequence()},
        {"ContrastBolusAgentAdministered": "YES"},
        {"ContrastBolusAgent": "", "ContrastBolusVolume": 10},
        {"ContrastBolusIngredient": "GADOLINIUM"},
    ],
)
def test_every_contrast_tag_counts(source, out, tags):
    scan(source / "a", 1, "Ax T1", 2, ContrastBolusAgent="NONE", ContrastBolusVolume=0)
    scan(source / "b", 2, "Ax T1", 9, **tags)
    assert not questions(converted(source, out))
    assert marks_in(out) == {"p1/T1w": 1, "p1/T1wCE": 2}


def test_a_name_outranks_an_agent_that_is_copied_to_every_series(source, out):
    for number, name in ((2, "Ax T1 MPRAGE"), (3, "Ax FLAIR"), (9, "Ax T1 post")):
        scan(source / name, number, name, number, ContrastBolusAgent="10 ML GADOLINIUM")
    assert not questions(converted(source, out))
    assert marks_in(out) == {"p1/T1w": 2, "p1/FLAIR": 3, "p1/T1wCE": 9}


def test_an_unmarked_t1_after_contrast_is_not_taken_for_t1w(source, out):
    scan(source / "a", 1, "Ax T1 post", 2, SeriesTime="235800")
    scan(source / "b", 2, "Cor T1", 1, SeriesTime="000400")
    assert "was scanned after" in questions(converted(source, out))[0]
    assert marks_in(out) == {"p1/T1wCE": 1}


@pytest.mark.parametrize(
    ("description", "volume", "tags"),
    [
        ("T2", head(9, 8), {"ImageType": ["ORIGINAL", "PRIMARY", "P", "ND"]}),
        ("T2", head(9, 8), {"ImageType": ["ORIGINAL", "PRIMARY", "DIXON", "FAT"]}),
        ("T2", head(9, 8), {"RepetitionTime": 700, "EchoTime": 20, "ScanningSequence": "GR"}),
        ("T2", head(9, 8), {"BodyPartExamined": "CSPINE"}),
        ("T2 thin", head(9, 30, depth_mm=30), {}),
    ],
)
@pytest.mark.parametrize("alone", [False, True])
def test_only_a_magnitude_image_of_the_brain_can_win(source, out, description, volume, tags, alone):
    put(source / "rival", volume, "p1", description, SeriesNumber=6, StudyDate="20200304", **tags)
    if not alone:
        scan(source / "true", 1, "T2", 5)
    converted(source, out)
    assert marks_in(out) == ({} if alone else {"p1/T2w": 1})


def test_an_enhanced_file_gives_its_timings_contrast_and_magnitude_frames(source, out):
    def groups(**macros):
        holder = Dataset()
        for name, tags in macros.items():
            (item := Dataset()).update(tags)
            setattr(holder, name, [item])
        return holder

    frames = [
        (kind, d) for mark, kind in ((9, "PHASE"), (1, "MAGNITUDE")) for d in datasets(head(mark))
    ]
    data = datasets(head(), "p1", "routine", SOPClassUID=uid.EnhancedMRImageStorage)[0]
    data.set_pixel_data(np.stack([each.pixel_array for _, each in frames]), "MONOCHROME2", 16)
    data.SharedFunctionalGroupsSequence = [
        groups(
            MRTimingAndRelatedParametersSequence={"RepetitionTime": 8, "FlipAngle": 8},
            MREchoSequence={"EffectiveEchoTime": 3.5},
            ContrastBolusUsageSequence={"ContrastBolusAgentAdministered": "YES"},
        )
    ]
    data.PerFrameFunctionalGroupsSequence = [
        groups(
            PlanePositionSequence={"ImagePositionPatient": each.ImagePositionPatient},
            MRImageFrameTypeSequence={"ComplexImageComponent": kind},
        )
        for kind, each in frames
    ]
    write_series(source, [data])
    converted(source, out)
    assert marks_in(out) == {"p1/T1wCE": 1}


def test_what_stays_unclear_is_asked_through_the_sheet_and_an_answer_ends_it(source, out):
    scan(source / "a", 1, "AXIAL FSE", 2, **TIMINGS["T2w"])
    scan(source / "b", 2, "Brain routine 2", 3)
    printed = run("neurofed", "convert", source, out, succeeds=False)
    assert "named T2w from its timings" in printed
    assert "Brain routine 2" in printed.partition("Answer these questions")[2]
    [row] = csv.DictReader((out / "choices.csv").open())
    assert "Is it FLAIR or T1w or T1wCE?" in row["question"]
    sheet = (out / "choices.csv").read_text()
    (out / "choices.csv").write_text(sheet.replace(",,,", ",flair,,"))
    run("neurofed", "convert", source, out)
    assert marks_in(out) == {"p1/T2w": 1, "p1/FLAIR": 2}


def test_the_pixels_tell_two_unmarked_t1_scans_apart(source, out):
    scans = scan_case(Cohort(size=64), 1)
    plain, enhanced = scans["T1w"], scans["T1wCE"]
    noise = np.random.default_rng(0).normal(1.4, 0.07, plain.values.shape)
    again = replace(plain, values=(plain.values * noise).astype(np.uint16))
    pairs = {"usual": (plain, enhanced), "renumbered": (enhanced, plain), "repeat": (plain, again)}
    pairs["clocked"] = enhanced, plain
    for patient, pair in pairs.items():
        for number, volume in enumerate(pair, start=1):
            clock = {"SeriesTime": f"120{number}00"} if patient == "clocked" else {}
            put(
                source / f"{patient}/{number}",
                volume,
                patient,
                "AX T1",
                SeriesNumber=number,
                **clock,
            )
    found = {}
    for row in converted(source, out):
        found.setdefault(row["case"], []).append(row["sequence"] or row["status"])
    assert found == {
        "usual": ["T1w", "T1wCE"],
        "renumbered": ["T1wCE", "T1w"],
        "repeat": ["T1w", "unclear"],
        "clocked": ["unclear", "unclear"],
    }


def test_real_series_lists(real_data, source, out):
    truth = write_series_list(real_data / "series_names.csv", source, most_slices=3)
    counts = outcomes(truth, converted(source, out))
    assert len(counts["right"]) >= 0.85 * len(truth)
    assert len(counts["wrong"]) <= 0.02 * len(truth)
    assert not counts["silent"]
