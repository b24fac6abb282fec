import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from builders import make_cases
from neurofed.errors import NeurofedError
from neurofed.pki.holders import Holder
from neurofed.simulation.partitioning import SiteSplit, parse_split, partition_cases
from neurofed.tasks.volumes.hospitals import name_sites

CASES = make_cases(np.arange(400) // 100, "train", groups=np.arange(400) // 2)


def per_class(partition):
    return np.array([np.bincount([case.label for case in site], minlength=4) for site in partition])


@given(
    st.sampled_from(["iid", "dirichlet:0.001", "dirichlet:1"]), st.integers(1, 30), st.integers(0)
)
def test_every_case_goes_to_one_site_with_its_group(spec, sites, seed):
    partition = partition_cases(CASES, parse_split(spec, sites), 4, seed)
    assert sorted(case.digest for site in partition for case in site) == sorted(
        c.digest for c in CASES
    )
    assert sum(len({case.group for case in site}) for site in partition) == 200


def test_iid_is_even_and_a_small_alpha_is_skewed():
    assert (per_class(partition_cases(CASES, parse_split("iid", 5), 4, 0)) == 20).all()
    assert (
        per_class(partition_cases(CASES, parse_split("dirichlet:0.1", 5), 4, 0)).max(axis=0).mean()
        > 60
    )


def test_sizes_count_patients_and_test_cases_follow():
    tests = make_cases([0] * 40, groups=range(1000, 1040))
    partition = partition_cases(CASES + tests, parse_split("Sizes: 30, 0, 10", None), 4, 0)
    assert [len(site) for site in partition] == [60 + 30, 0, 20 + 10]
    with pytest.raises(NeurofedError, match="add up to 201"):
        partition_cases(CASES, SiteSplit(2, sizes=(200, 1)), 4, 0)


@pytest.mark.parametrize(
    "spec",
    [
        "even",
        "dirichlet",
        "dirichlet:0",
        "dirichlet:nan",
        "sizes:",
        "sizes:1,2,3",
        "column:x",
        "column:",
    ],
)
def test_a_bad_split_is_refused(spec):
    with pytest.raises(NeurofedError):
        parse_split(spec, 2)


@given(st.lists(st.text().map("{}x".format), min_size=1, max_size=8))
def test_any_hospital_gets_a_safe_name_and_keeps_it_in_any_unicode_form(hospitals):
    said = {str(i): {name, unicodedata.normalize("NFD", name)} for i, name in enumerate(hospitals)}
    for name in name_sites(list(said), said, "column", lambda _: None).values():
        assert Holder(name).checked().name.startswith("site")


def test_hospitals_in_other_scripts_stay_apart():
    notes = []
    said = {"1": {"北京"}, "2": {"上海"}, "3": {"18.0", "18"}, "4": {"北京"}}
    sites = name_sites(list(said), said, "column", notes.append)
    assert sites == {"1": "site-3", "2": "site", "3": "site-18", "4": "site-3"}
    assert "site-3: 北京" in notes[0]
