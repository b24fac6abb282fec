"""Signs and numeric codes that could mean a missing value."""

import pytest

from neurofed.errors import NeurofedError
from neurofed.settings.endpoint import Endpoint
from neurofed.settings.site import SheetSettings
from neurofed.tasks.volumes.covariates import covariates_beside, read_covariates
from neurofed.tasks.volumes.endpoints import endpoint_settings
from neurofed.tasks.volumes.labels import read_labels
from neurofed.tasks.volumes.slicing import read_slice_labels

DASHES = ["-", "--", "'-", "\N{MINUS SIGN}", "\N{EN DASH}", "\N{FULLWIDTH HYPHEN-MINUS}"]
ENDPOINTS = [Endpoint(), Endpoint(label="IDH", classes=["negative", "positive"])]
AGE = {"usual": 50, "spread": 15}


def write_column(directory, heading, *cells):
    rows = [f"id;{heading}", *(f"{index};{cell}" for index, cell in enumerate(cells))]
    (path := directory / "labels.csv").write_text("\n".join(rows), encoding="utf-8")
    return path


def read_covariate(directory, name, covariate, *cells, **settings):
    path = write_column(directory, name, *cells)
    return read_covariates(path, SheetSettings(**settings), Endpoint(covariates={name: covariate}))


@pytest.mark.parametrize("endpoint", ENDPOINTS)
@pytest.mark.parametrize("marker", [*DASHES, "ND", "(-)", "(\N{MINUS SIGN})", "\N{BALLOT X}"])
def test_a_possible_negative_beside_positives_needs_a_stated_meaning(tmp_path, endpoint, marker):
    path = write_column(tmp_path, endpoint.label, "positive", marker)
    [fault] = read_labels(path, SheetSettings(), endpoint).faults
    assert marker in fault and "labels.words" in fault
    for meaning, expected in ((endpoint.classes[0], {"0": 1, "1": 0}), ("unknown", {"0": 1})):
        settings = SheetSettings(words={endpoint.label: {meaning: [marker]}})
        labels = read_labels(path, settings, endpoint)
        assert (labels.values, labels.faults) == (expected, [])


@pytest.mark.parametrize("endpoint", ENDPOINTS)
@pytest.mark.parametrize("marker", [*DASHES, "n.d.", "?", "#N/A"])
def test_a_marker_beside_both_classes_is_missing(tmp_path, endpoint, marker):
    path = write_column(tmp_path, endpoint.label, "positive", "negative", marker)
    labels = read_labels(path, SheetSettings(), endpoint)
    assert (labels.values, labels.faults, len(labels.left_out)) == ({"0": 1, "1": 0}, [], 1)


@pytest.mark.parametrize("plus", ["+", "(+)", "\N{FULLWIDTH PLUS SIGN}"])
def test_a_dash_beside_a_plus_is_ambiguous_even_with_both_classes(tmp_path, plus):
    path = write_column(tmp_path, "MGMT", "positive", "negative", plus, "-")
    assert len(read_labels(path, SheetSettings()).faults) == 2
    [fault] = read_labels(path, SheetSettings(words={"MGMT": {"methylated": [plus]}})).faults
    assert "is ambiguous" in fault


def test_inferred_classes_do_not_drop_a_minus_sign(tmp_path):
    def infer_classes(*cells):
        path = write_column(tmp_path, "IDH", *cells, *cells)
        return endpoint_settings(path, SheetSettings(), Endpoint(), "IDH", None)["classes"]

    assert infer_classes("+", "\N{MINUS SIGN}") == ["\N{MINUS SIGN}", "+"]
    assert infer_classes("(+)", "(-)") == ["(-)", "(+)"]
    with pytest.raises(NeurofedError, match="is ambiguous"):
        infer_classes("positive", "-")


def test_a_dash_in_a_covariate_or_slice_sheet(tmp_path):
    [fault] = read_covariate(tmp_path, "IDH", {"values": ["no", "yes"]}, "yes", "-").faults
    assert "is ambiguous" in fault
    assert not read_covariate(tmp_path, "sex", {"values": ["female", "male"]}, "F", "-").faults
    assert not read_covariate(tmp_path, "age", AGE, "-").faults
    with pytest.raises(NeurofedError, match="could mean 0 or missing"):
        read_slice_labels(write_column(tmp_path, "slice;label", "1;tumor", "1;-"))


@pytest.mark.parametrize(
    ("name", "covariate", "text"),
    [
        *(("age", AGE, t) for t in ("-1", "-9", "-99.0", "-3", "0", "99", "121", "200", "999")),
        ("AgeAtSurgery", AGE, "200"),
        ("Alter", AGE, "\N{MINUS SIGN}5"),
        ("KPS", {"usual": 80, "spread": 15}, "-9"),
        ("ECOG", {"usual": 1, "spread": 1}, "9"),
        ("volume", {"usual": 40, "spread": 60}, "-1"),
        ("volume", {"usual": 40, "spread": 60}, "999"),
    ],
)
def test_a_sentinel_never_becomes_a_model_input(tmp_path, name, covariate, text):
    table = read_covariate(tmp_path, name, covariate, text)
    assert (len(table.faults), table.inputs("0")) == (1, (0,))
    # `predict` reads its covariates through this function.
    with pytest.raises(NeurofedError, match=r"row 2.*labels\.words"):
        covariates_beside(tmp_path, SheetSettings(), table.endpoint)
    table = read_covariate(tmp_path, name, covariate, text, words={name: {"unknown": [text]}})
    assert (table.faults, table.missing("0")) == ([], [name])


@pytest.mark.parametrize(
    ("name", "covariate", "cells", "expected"),
    [
        *(("age", AGE, [text], 2.6) for text in ("89+", "≥89", ">89")),
        ("age", AGE, ["~99"], 49 / 15),
        ("age", {"usual": 6, "spread": 4}, ["0"], -1.5),
        ("age_months", {"usual": 100, "spread": 50}, ["200"], 2),
        ("KPS", {"usual": 80, "spread": 19}, ["99"], 1),
        ("shift", {"usual": 0, "spread": 2}, ["-1", "-2.5"], -0.5),
    ],
)
def test_a_plausible_measurement_is_read(tmp_path, name, covariate, cells, expected):
    table = read_covariate(tmp_path, name, covariate, *cells)
    assert (table.faults, table.inputs("0")) == ([], (pytest.approx(expected),))


def test_frequent_sentinels_do_not_set_the_inferred_scale(tmp_path):
    path = write_column(tmp_path, "KPS", 70, 80, 90, 999, 999, 999, 999)
    endpoint = Endpoint(**endpoint_settings(path, SheetSettings(), Endpoint(), None, ["KPS"]))
    assert len(read_covariates(path, SheetSettings(), endpoint).faults) == 4


def test_the_lumiere_heading(tmp_path):
    heading = "MGMT qualitative;MGMT quantitative"
    path = write_column(tmp_path, heading, "not methylated;0%", "methylated;30%", "na;na")
    assert read_labels(path, SheetSettings()).values == {"0": 0, "1": 1}
