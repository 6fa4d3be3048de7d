"""A traced function gives NumPy's results on all cores, and on a GPU."""

import numpy as np
import pytest
import torch

from mbmrl_ros.jit.batch_program import BatchProgram
from mbmrl_ros.jit.cuda import EXPRESSIONS, EXTERNAL_OPCODES, WARP_SIZE, link_code
from mbmrl_ros.jit.interpreter import SCALE_ADD, execute_code
from mbmrl_ros.jit.program import allocate_workspace, trace_function
from mbmrl_ros.jit.values import Operation


def compute_values(x, y):
    """Uses every opcode, and two external functions."""
    ratios = np.sin(x) * np.cos(y) / np.sqrt(1 + x * x) + 3 * np.floor(y)
    return [np.where(x > y, ratios, np.exp(x.clip(-1, 1))), np.arctan(x * y).sum(-1, keepdims=True)]


@pytest.mark.parametrize("sample_count", [96, 1024])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_results_match_numpy(device, sample_count):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    arguments = np.random.default_rng(0).standard_normal((2, sample_count, 3), np.float32)
    results = BatchProgram(compute_values)(*torch.from_numpy(arguments).to(device))
    for actual, expected in zip(results, compute_values(*arguments), strict=True):
        np.testing.assert_allclose(actual.cpu(), expected, atol=1e-5)


def test_the_code_for_the_gpu_gives_the_same_results_on_the_cpu():
    arguments = np.random.default_rng(0).standard_normal((2, 32, 3), np.float32)
    traced = trace_function(compute_values, [(3,), (3,)])
    code = link_code(traced)
    assert len(code) % WARP_SIZE == 0
    assert set(code[:, 0]) <= {*EXPRESSIONS, SCALE_ADD, Operation.MULTIPLY_ADD}
    registers, inputs, *_, outputs = allocate_workspace(traced, 32)
    for view, argument in zip(inputs, arguments, strict=True):
        view[...] = argument
    functions = {opcode: function for function, opcode in EXTERNAL_OPCODES.items()}
    for instruction in code:
        opcode, result, operand, *_ = instruction
        if opcode in functions:
            registers[result] = functions[opcode](registers[operand])
        else:
            execute_code(instruction[None], registers)
    for actual, expected in zip(outputs, compute_values(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
