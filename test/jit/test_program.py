import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mbmrl_ros.jit.gradients import compute_gradients
from mbmrl_ros.jit.program import Program
from mbmrl_ros.jit.symbols import wrap_opaque
from mbmrl_ros.utils.arrays import as_float32, concatenate, library
from mbmrl_ros.utils.errors import TracingError

OPERATIONS = [
    lambda x, y: x + y,
    lambda x, y: 2 - x * y,
    lambda x, y: x / (1 + y**2),
    lambda x, y: (abs(x) + 0.1) ** 0.5 - y**3 / 9,
    lambda x, y: (x * x + 0.5) ** 0.7,
    lambda x, y: (x + 0.123).clip(-abs(y), abs(y) + 0.1),
    lambda x, y: library(x).maximum(x, y + 0.0123),
    lambda x, y: library(x).where(x > 0.123, y, 0 * x + 1),
    lambda x, y: library(x).sin(x) * library(x).cos(y),
    lambda x, y: library(x).tanh(x) + library(x).log1p(library(x).exp(-y * y)),
    lambda x, y: library(x).arccos(0.9 * library(x).cos(x)),
    lambda x, y: concatenate([x[:, 1:], y.sum(-1)[:, None]]),
    lambda x, y: library(x).stack([x, y, x]).clip(-1.1, 1.1).cumprod(0).mean(0),
    lambda x, y: x - library(x).amax(y + 0.01 * x, -1)[:, None],
]


@given(st.lists(st.sampled_from(OPERATIONS), min_size=1, max_size=6), st.integers(1, 70))
def test_program_matches_numpy(operations, sample_count):
    def apply_operations(x, y):
        for operation in operations:
            result = operation(x, y).clip(-3.1, 3.1)
            y = x
            x = result
        return x

    x, y = as_float32(np.random.default_rng(sample_count).normal(size=(2, sample_count, 3)))
    (actual,) = Program(lambda x, y: [apply_operations(x, y)])(x, y[:1])
    expected = apply_operations(x, y[:1].repeat(sample_count, 0))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@given(st.lists(st.sampled_from(OPERATIONS), min_size=1, max_size=3), st.integers(0, 99))
def test_traced_gradients_match_autograd(operations, seed):
    def compute_loss(x, y):
        for operation in operations:
            x = operation(x, y).clip(-3.1, 3.1)
        return x

    x, y = as_float32(np.random.default_rng(seed).normal(size=(2, 5, 3)))
    (actual,) = Program(lambda x, y: [compute_gradients(compute_loss(x, y), x)])(x, y)
    expected = torch.func.grad(lambda x: compute_loss(x, torch.tensor(y)).sum())(torch.tensor(x))
    np.testing.assert_allclose(actual, expected, 1e-2, 1e-3)


@pytest.mark.parametrize("function", [np.sin, np.cos, np.tanh])
def test_approximated_function_is_accurate_to_float32(function):
    x = as_float32([*np.linspace(-12, 12, 5001), np.nan])
    (actual,) = Program(lambda x: [function(x)])(x)
    np.testing.assert_allclose(actual, function(x), atol=2e-6)


def test_program_is_traced_once_and_calls_opaque_functions_on_each_run():
    traces = []
    batch_sizes = []
    matrix = as_float32([[0, 2], [1, 0], [3, -1]])
    double_values = wrap_opaque(lambda x: batch_sizes.append(len(x)) or 2 * x, 2)
    program = Program(lambda x: traces.append(x) or [double_values(x @ matrix) % 5, x[:, 0] == 3])
    runs = []
    for sample_count in (40, 2, 40):
        x = as_float32(np.arange(3 * sample_count).reshape(-1, 3)) + len(runs) / 4
        runs.append((program(x), [2 * x @ matrix % 5, x[:, 0] == 3]))
    for results, expected_results in runs:
        for actual, expected in zip(results, expected_results, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert len(traces) == 1
    assert batch_sizes == [40, 2, 40]


def test_nan_propagates_through_clip_within_its_sample():
    (result,) = Program(lambda x: [x.clip(-1, 1).sum(-1)])(as_float32([[1, np.nan], [5, 0.5]]))
    np.testing.assert_equal(result, [np.nan, 1.5])


def modify_in_place(x):
    first_column = x[:, 0]
    first_column *= 2
    first_column *= 2
    return np.clip(x, -1, 3, out=x) + x


IDIOMS = [
    lambda x: np.where(x > 0, np.sqrt(x), np.inf),
    lambda x: np.where(np.floor(x), 1 / x, 0) + x,
    lambda x: (x > 0) & (x < 2) | ~(x > -1),
    lambda x: (x > 1).any(-1) * 2 + np.all(x > 0, axis=-1).astype(np.float32),
    lambda x: x**-3 + x**0 + 2**x,
    lambda x: np.maximum(0, np.log(x)),
    lambda x: np.floor(41 * x) % 41 + x // 0.5,
    lambda x: np.linalg.norm(x, axis=-1) + np.dot(x, [1, 2, 3]) + x.std(-1),
    lambda x: x[:, None, None] @ np.arange(12.0).reshape(2, 3, 2),
    lambda x: np.tril(x[:, None] * x[..., None], k=-1).max((1, 2)),
    lambda x: np.arctan2(x[:, 0], x[:, 1]) + np.tan(x[:, 2] / 4),
    modify_in_place,
]


@pytest.mark.parametrize("function", IDIOMS)
def test_traced_idiom_matches_numpy(function):
    x = as_float32(
        [*np.random.default_rng(0).normal(size=(40, 3)), (1, 1, 1), (0, -1, 2), (0, 0, 0)]
    )
    with np.errstate(all="ignore"):
        (result,) = Program(lambda x: [function(x)])(x)
        np.testing.assert_allclose(result, function(x), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (lambda x: x if x[:, 0] > 0 else -x, "cannot branch"),
        (lambda x: np.count_nonzero(x > 0, axis=-1), "cannot branch"),
        (lambda x: np.cbrt(x), "numpy.cbrt"),
        (lambda x: x[x > 0], "x[x > 0]"),
        (lambda x: math.sin(x[0, 0]), "math.sin"),
    ],
)
def test_tracing_error_reports_source_line(function, expected_message):
    with pytest.raises(TracingError, match=r"test_program.py:\d+") as error_info:
        Program(function)(np.ones((2, 2)))
    assert expected_message in str(error_info.value)
