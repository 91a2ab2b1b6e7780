"""The measure of an output's error, and the search for the fewest layers to tune."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphpress.quantize.verify.fidelity import OutputError
from graphpress.quantize.verify.guard import fewest

RANDOM = np.random.default_rng(0)
SCORES, NOISE = RANDOM.normal(size=(2, 200, 50))
MASK = RANDOM.random(SCORES.shape) < 0.7


def error_of(expected, actual):
    error = OutputError()
    for pair in zip(np.float64(expected), np.float64(actual), strict=True):
        error.add(*(row[None] for row in pair))
    return error


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: x,
        lambda x: x * 1e-9,
        lambda x: x + 1000,
        lambda x: x + np.linspace(0, 2000, 50),
        lambda x: x - 1e9 * MASK,
        lambda x: x - 1e4 * MASK,
        lambda x: np.where(MASK, -1000, x),
        lambda x: np.where(MASK, -np.inf, x),
        lambda x: np.where(np.arange(200)[:, None] == 3, -1e9, x),
    ],
)
def test_no_mask_or_mean_changes_the_measure(disguise):
    error = error_of(disguise(SCORES), disguise(SCORES + 0.1 * NOISE))
    error.add_blank(disguise(0 * SCORES))
    assert error.decibels == pytest.approx(20, abs=0.3)


def test_means_that_the_layers_compute_are_part_of_the_spread():
    error = error_of(SCORES + 100 * SCORES[0], SCORES + 100 * SCORES[0] + NOISE)
    error.add_blank(0 * SCORES)
    assert error.decibels == pytest.approx(40, abs=1.5)


def test_a_lost_mask_or_a_new_nan_is_an_error():
    assert error_of(SCORES - 1e9 * MASK, SCORES).relative > 0.9
    assert error_of(SCORES, np.where(MASK, np.nan, SCORES)).relative == np.inf


def test_the_worst_sample_is_measured_against_the_spread_of_all():
    actual = SCORES.copy()
    actual[7] += 0.1
    error = error_of(SCORES, actual)
    assert error.worst_decibels == pytest.approx(20, abs=0.1)
    assert error.decibels == pytest.approx(43, abs=0.1)
    assert "worst sample 20.0 dB" in str(error)


def test_a_lone_number_is_measured_against_its_size_until_others_show_a_spread():
    error = error_of([[100.0]], [[101.0]])
    assert error.relative == pytest.approx(0.01)
    error.add_expected(np.array([[104.0]]))
    assert error.relative == pytest.approx(0.5)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=6), st.integers(0, 99))
def test_the_spread_is_the_variance_whatever_the_shapes(lengths, seed):
    random, error = np.random.default_rng(seed), OutputError()
    outputs = [random.normal(3, 2, (2, length)) for length in lengths]
    for output in outputs:
        error.add(output, output)
    assert error.variance == pytest.approx(np.concatenate(outputs, 1).var())


@given(st.sets(st.integers(0, 6), min_size=1), st.integers(7, 500))
def test_the_search_finds_just_the_needed_in_few_tries(needed, count):
    tries = []
    found = fewest(range(count), lambda some: tries.append(some) or needed <= set(some))
    assert set(found) == needed and len(tries) <= 12
    assert fewest(range(count), lambda some: False) is None


def test_a_huge_result_whose_error_is_not_counted_does_not_widen_the_spread():
    error = error_of(SCORES[:4], SCORES[:4] + 0.1 * NOISE[:4])
    error.add_expected(SCORES[4:5] * 30)
    assert error.decibels == pytest.approx(20, abs=1)


def test_an_output_too_large_for_one_piece_has_the_same_figures():
    random = np.random.default_rng(0)
    expected = random.normal(0, 1, (9000, 70)) + np.linspace(0, 3, 9000)[:, None]
    noise = random.normal(0, 0.01, expected.shape)
    noise[-1, -1] = 2
    (error := OutputError()).add(expected, expected + noise)
    assert error.variance == pytest.approx(expected.var())
    assert error.relative == pytest.approx(np.sqrt(np.square(noise).mean() / expected.var()))
    assert error.largest == pytest.approx(2)
