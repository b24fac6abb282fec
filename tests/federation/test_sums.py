from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.numpy import save

from builders import write_upload
from neurofed.protocol import fixed_point as sums
from neurofed.protocol.disclosure import sites_shown
from neurofed.protocol.fixed_point import BLOCK, Field, Rejected, encode
from neurofed.server.running_sum import RunningSum

LAYOUT = {"count": Field((1,)), "update": Field((3,), bits=32, signed=True)}
GOOD = {"count": np.ones(1, np.int64), "update": np.ones(3, np.int32)}


def total(folder, updates, layout=LAYOUT):
    sites = [str(index) for index in range(len(updates))]
    summed = RunningSum(layout, sites, [])
    for site, update in zip(sites, updates, strict=True):
        values = {"count": np.ones(1), "update": update}
        summed.add(site, write_upload(folder / site, values, layout, len(sites)))
    return summed.update(slice(None))


@given(st.lists(arrays(float, 3, elements=st.floats(-20, 20)), min_size=1, max_size=6))
def test_the_sum_is_right_and_the_same_in_any_order(tmp_path_factory, updates):
    folder = tmp_path_factory.mktemp("sums")
    np.testing.assert_allclose(total(folder, updates), sum(updates), atol=len(updates) * 2**-25)
    assert np.array_equal(total(folder, updates), total(folder, updates[::-1]))


@pytest.mark.parametrize(("bits", "dtype"), [(32, np.float32), (32, float), (64, float)])
@pytest.mark.parametrize("sites", [1, 2, 3, 7])
def test_values_at_the_edge_of_the_range_never_wrap(tmp_path, bits, dtype, sites):
    layout = {"update": Field((1,), bits, signed=True)}
    edge = 2.0 ** (bits - 25) / sites
    inside = np.array([edge * 0.99999], dtype)
    assert total(tmp_path, [inside] * sites, layout) == pytest.approx(sites * inside)
    with suppress(Rejected):
        assert total(tmp_path, [np.array([edge], dtype)] * sites, layout) > 0
    with pytest.raises(Rejected, match="outside"):
        total(tmp_path, [np.array([edge * 1.00001], dtype)] * sites, layout)


@given(st.lists(arrays(float, 3, elements=st.floats(-1e9, 1e9)), min_size=1, max_size=6))
def test_16_bits_share_one_scale_and_clip_where_they_would_wrap(tmp_path_factory, updates):
    field = Field((3,), bits=16, signed=True, step=0.01, clipped=True)
    most = 0.01 * (32767 // len(updates))
    found = total(tmp_path_factory.mktemp("sums"), updates, {"update": field})
    np.testing.assert_allclose(found, np.clip(updates, -most, most).sum(0), atol=0.031)


def test_a_long_vector_is_added_whole_or_not_at_all(tmp_path, monkeypatch):
    monkeypatch.setattr(sums, "_BLOCKS_MAPPED", 2)
    update = np.linspace(-1, 1, 5 * BLOCK + 7)
    layout = {"update": Field(update.shape, bits=32, signed=True)}
    np.testing.assert_allclose(total(tmp_path, [update] * 2, layout), 2 * update, atol=2**-24)
    update[-1] = 100
    summed = RunningSum(layout, ["a", "b"], [])
    with pytest.raises(Rejected, match="outside"):
        summed.add("a", write_upload(tmp_path / "a", {"update": update}, layout, 1))
    assert not summed.update(slice(None)).any()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_never_leaves_the_site(value):
    with pytest.raises(Rejected, match="not finite"):
        encode({"count": np.ones(1), "update": np.array([0, value, 0])}, LAYOUT, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (save(GOOD | {"update": np.ones(4, np.int32)}), r"I32 \(4,\), not I32 \(3,\)"),
        (save(GOOD | {"update": np.full(3, np.nan, np.float32)}), "F32"),
        (save(GOOD | {"update": np.full(3, 2**30, np.int32)}), "outside"),
        (save(GOOD | {"count": -np.ones(1, np.int64)}), "outside 0 to"),
        (save({"count": GOOD["count"]}), "exactly these vectors"),
        (save(GOOD)[:-1], "cannot be read"),
    ],
    ids=["shape", "floats", "too large", "negative count", "missing vector", "cut short"],
)
def test_a_faulty_contribution_adds_nothing(tmp_path, content, message):
    summed = RunningSum(LAYOUT, ["a", "b"], [])
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(Rejected, match=message):
        summed.add("a", tmp_path / "a")
    assert summed.missing == {"a", "b"}
    assert not (summed.totals()["count"].any() or summed.update(slice(None)).any())


def test_a_site_counts_once(tmp_path):
    summed = RunningSum(LAYOUT, ["a", "b"], [])
    (tmp_path / "a").write_bytes(save(GOOD))
    summed.add("a", tmp_path / "a")
    with pytest.raises(Rejected, match="already"):
        summed.add("a", tmp_path / "a")


def test_a_small_site_cannot_be_had_by_subtraction():
    cases = {"large": [90, 90], "medium": [20, 20], "tiny": [1, 2]}
    assert sites_shown({site: np.array(n) for site, n in cases.items()}, 10) == {"large"}


@given(st.lists(arrays(int, 3, elements=st.integers(0, 40)), min_size=1, max_size=8))
def test_neither_a_shown_site_nor_the_remainder_has_too_few_cases(sites):
    cases = {str(index): each for index, each in enumerate(sites)}
    shown = [cases[site] for site in sites_shown(cases, 10)]
    pooled = sum(sites)
    for each in [*shown, pooled - sum(shown)]:
        assert ((each == 0) | (each >= 10) | (pooled < 10)).all()
    assert sites_shown(cases, 0) == set(cases)
