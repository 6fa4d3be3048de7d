"""The interpreter loop as a CUDA kernel, with one thread for each sample."""

import math

import numpy as np
import torch

from mbmrl_ros.jit.interpreter import SCALE_ADD
from mbmrl_ros.jit.program import TracedFunction
from mbmrl_ros.jit.symbols import EXTERNAL_FUNCTIONS
from mbmrl_ros.jit.values import Operation
from mbmrl_ros.utils.errors import SettingError

WARP_SIZE = 32
EXTERNAL_OPCODES = {
    function: opcode for opcode, function in enumerate(EXTERNAL_FUNCTIONS, len(Operation))
}
EXPRESSIONS = {
    Operation.DIVIDE: "x / y",
    Operation.MAXIMUM: "x < y ? y : x",
    Operation.MINIMUM: "x > y ? y : x",
    Operation.GREATER: "x > y",
    Operation.SQRT: "sqrtf(x)",
    Operation.FLOOR: "floorf(x)",
    Operation.SELECT: "x != 0 ? y : z",
    Operation.SINE: "sinpif(0.318309886f * x + 2 * y)",
} | {opcode: f"{f.__name__.replace('arc', 'a')}f(x)" for f, opcode in EXTERNAL_OPCODES.items()}
"""The C expression of each opcode but the two multiply-adds."""
SOURCE = """
extern "C" __global__ void run(
    const int* code, const float* constants, const float* inputs, float* outputs
) {{
    float registers[{register_count}];
    long sample = blockIdx.x * blockDim.x + threadIdx.x;
    for (int i = 0; i < {input_count}; i++) registers[i] = inputs[sample * {input_count} + i];
    for (int i = {input_count}; i < {register_count}; i++) registers[i] = constants[i];
    // Each thread of a warp fetches one instruction, and all threads execute each of them.
    for (int start = 0; start < {instruction_count}; start += 32) {{
        int fetched[5];
        for (int i = 0; i < 5; i++) fetched[i] = code[5 * (start + threadIdx.x) + i];
        #pragma unroll 4
        for (int lane = 0; lane < 32; lane++) {{
            int fields[5];
            for (int i = 0; i < 5; i++) fields[i] = __shfl_sync(0xffffffff, fetched[i], lane);
            float x = registers[fields[2]];
            float y = fields[0] == {scale_add} ? __int_as_float(fields[3]) : registers[fields[3]];
            float z = registers[fields[4]];
            float result = x * y + z;
            if (fields[0] > {multiply_add}) switch (fields[0]) {{ {cases} }}
            registers[fields[1]] = result;
        }}
    }}
    for (int i = 0; i < {output_count}; i++)
        outputs[sample * {output_count} + i] = registers[{input_count} + i];
}}
"""


class CudaKernel:
    """Runs `traced` with CuPy, on torch's tensors and stream. It cannot call networks."""

    def __init__(self, traced: TracedFunction) -> None:
        try:
            import cupy
        except ImportError:
            raise SettingError(
                "ppo_steps with device:=cuda needs CuPy: pip install 'mbmrl_ros[cuda]'"
            ) from None
        compiled = traced.compiled
        code = link_code(traced)
        constants = np.zeros(compiled.register_count, np.float32)
        constants[list(compiled.constants.values())] = list(compiled.constants)
        self._code = torch.from_numpy(code).cuda()
        self._constants = torch.from_numpy(constants).cuda()
        self._output_sizes = list(map(math.prod, traced.output_shapes))
        self._make_stream = cupy.cuda.ExternalStream
        self._kernel = cupy.RawKernel(generate_source(traced, len(code)), "run")

    def __call__(self, tensors: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        inputs = torch.cat(tensors, 1)
        outputs = inputs.new_empty(len(inputs), sum(self._output_sizes))
        arguments = (self._code, self._constants, inputs, outputs)
        pointers = tuple(np.uint64(tensor.data_ptr()) for tensor in arguments)
        with self._make_stream(torch.cuda.current_stream().cuda_stream):
            self._kernel((len(inputs) // WARP_SIZE,), (WARP_SIZE,), pointers)
        return list(outputs.split(self._output_sizes, 1))


def link_code(traced: TracedFunction) -> np.ndarray:
    """Returns all stages as one array (instructions, 5), padded to a multiple of `WARP_SIZE`."""
    compiled = traced.compiled
    blocks = []
    for code, function, (count, _) in compiled.stages:
        registers = range(compiled.io_register, compiled.io_register + count)
        blocks += [code, [(EXTERNAL_OPCODES[function], i + count, i, i, i) for i in registers]]
    code = np.concatenate([*blocks, compiled.final_code])
    no_operation = (Operation.SELECT, 0, 0, 0, 0)
    return np.vstack([code, *(-len(code) % WARP_SIZE) * [no_operation]]).astype(np.int32)


def generate_source(traced: TracedFunction, instruction_count: int) -> str:
    """Returns the CUDA C source of the kernel `run` for `traced`."""
    cases = (f"case {opcode:d}: result = {text}; break;" for opcode, text in EXPRESSIONS.items())
    return SOURCE.format(
        register_count=traced.compiled.register_count,
        input_count=traced.compiled.io_register,
        output_count=sum(map(math.prod, traced.output_shapes)),
        instruction_count=instruction_count,
        scale_add=SCALE_ADD,
        multiply_add=int(Operation.MULTIPLY_ADD),
        cases=" ".join(cases),
    )
