"""The 8-bit network, compared with float32."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbmrl_ros.jit.simd import compile_kernel
from mbmrl_ros.models.int8 import Int8Network
from mbmrl_ros.models.network import Weights, initialize_weights

OUTPUT_SCALE = 0.05
"""Order of magnitude of the variation between samples' outputs: the last layer's initial gain."""


def measure_int8_error(seed, sample_count, input_count, width, output_count):
    """Returns the mean absolute quantization error of a random network, in `OUTPUT_SCALE`s."""
    rng = np.random.default_rng(seed)
    weights = initialize_weights(input_count, width, output_count, rng)
    weights = weights.map(lambda array: array + np.float32(len(array) == 1))  # Biases of 1.
    input_mean = 5 * rng.normal(size=input_count)
    inputs = (input_mean + rng.normal(size=(sample_count, input_count))).astype(np.float32)
    return float(abs(Int8Network(weights)(inputs) - weights(inputs)).mean() / OUTPUT_SCALE)


@given(
    seed=st.integers(0, 99),
    sample_count=st.integers(1, 100),
    input_count=st.integers(1, 40),
    width=st.integers(8, 300),
    output_count=st.integers(1, 12),
)
def test_int8_matches_float32_for_any_shape(seed, sample_count, input_count, width, output_count):
    assert measure_int8_error(seed, sample_count, input_count, width, output_count) < 0.08


def test_accumulators_do_not_overflow_when_all_products_have_one_sign():
    shapes = [(8, 1024), (1, 1024), (1024, 1024), (1, 1024), (1024, 2), (1, 2)]
    weights = Weights.from_arrays(np.ones(shape, np.float32) for shape in shapes)
    inputs = np.linspace(1, 9, 32, dtype=np.float32)[:, None].repeat(8, 1)
    actual = Int8Network(weights)(inputs)
    expected = weights(inputs)
    np.testing.assert_allclose(actual - expected.mean(), expected - expected.mean(), rtol=0.15)


def test_shared_inputs_and_inactive_units_are_skipped_without_error():
    rng = np.random.default_rng(0)
    weights = initialize_weights(20, 64, 3, rng)
    weights.first.bias[:, :40] = -100
    inputs = np.ones((32, 20), np.float32)
    np.testing.assert_allclose(Int8Network(weights)(inputs), weights(inputs), atol=1e-6)
    inputs[:, 13] = rng.normal(size=32)
    expected = weights(inputs)
    assert abs(Int8Network(weights)(inputs) - expected).mean() < 0.05 * expected.std(0).mean()


def test_nan_propagates_to_its_own_sample_only(checkpoint):
    inputs = np.zeros((64, len(checkpoint.meta.first.matrix)), np.float32)
    inputs[40, 3] = np.nan
    has_nan = np.isnan(Int8Network(checkpoint.meta)(inputs)).any(1)
    assert np.flatnonzero(has_nan).tolist() == [40]


@pytest.mark.slow
def test_int8_error_is_the_same_without_vector_extensions(tmp_path):
    arguments = (0, 70, 33, 128, 9)
    script = f"from test_int8 import measure_int8_error; print(measure_int8_error{arguments})"
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, env=environment
    )
    assert float(output) == pytest.approx(measure_int8_error(*arguments), rel=0.1)


def test_kernel_runs_without_a_writable_cache_directory(monkeypatch):
    monkeypatch.setattr(
        "numba.core.caching._CacheLocator.ensure_cache_path", lambda _: Path("/proc/x").mkdir()
    )
    assert compile_kernel(lambda x: x + 1)(1) == 2
