"""Register allocation and code generation, from a traced graph to interpreter instructions."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from mbmrl_ros.jit.interpreter import SCALE_ADD
from mbmrl_ros.jit.values import Call, Number, Operation, Value, collect_dependencies


class Stage(NamedTuple):
    """A block of instructions and the external call that follows it.

    Attributes:
        code: (instructions, 5), as `execute_code` takes it.
        function: Called after `code`.
        sizes: Numbers of the call's operands and of its results.
    """

    code: np.ndarray
    function: Callable[[np.ndarray], np.ndarray]
    sizes: tuple[int, int]


class CompiledProgram:
    """The instructions that compute `outputs` from `inputs`.

    The first registers hold the inputs. The I/O registers follow: they pass the operands and
    results of each call, and finally the outputs. The rest are reused after their value's last use.

    Attributes:
        io_register: Index of the first I/O register.
        constants: The register that must be initialized with each constant.
        stages: One for each external call, in execution order.
        final_code: The instructions after the last stage.
        register_count: Total number of registers.
    """

    def __init__(self, inputs: Sequence[Value], outputs: Sequence[Number]) -> None:
        nodes = collect_dependencies(outputs)
        calls = [node for node in nodes if isinstance(node, Call)]
        io_count = max([len(outputs), *(len(call.operands) + len(call.results) for call in calls)])
        self.io_register = len(inputs)
        self.constants: dict[float, int] = {}
        self.stages: list[Stage] = []

        self._new_registers = count(self.io_register + io_count)
        self._free_registers: list[int] = []
        self._instructions: list[tuple[Any, ...]] = []
        self._registers: dict[object, int] = {value: index for index, value in enumerate(inputs)}
        self._last_user: dict[object, object] = {
            operand: node for node in nodes for operand in node.operands
        }
        self._last_user |= dict.fromkeys(outputs, self)
        for node in nodes:
            if isinstance(node, Call):
                self._emit_call(node)
            elif node.operation != Operation.INPUT:
                self._emit_operation(node)
        self.final_code = self._finish_block(outputs)
        self.register_count = next(self._new_registers)
        del self._registers, self._last_user  # They reference the whole graph, which is large.

    def _emit_operation(self, value: Value) -> None:
        a, b, c = (*value.operands, 0.0, 0.0)[:3]
        has_immediate = value.operation == Operation.MULTIPLY_ADD and not isinstance(b, Value)
        operands = (
            self._get_register(a),
            b if has_immediate else self._get_register(b),
            self._get_register(c),
        )
        self._release_operands(value)
        opcode = SCALE_ADD if has_immediate else value.operation
        self._instructions.append((opcode, self._allocate_register(value), *operands))

    def _emit_call(self, call: Call) -> None:
        sizes = len(call.operands), len(call.results)
        self.stages.append(Stage(self._finish_block(call.operands), call.function, sizes))
        self._release_operands(call)
        for register, result in enumerate(call.results, self.io_register + len(call.operands)):
            if result in self._last_user:
                self._emit_copy(self._allocate_register(result), register)

    def _emit_copy(self, target: int, source: int) -> None:
        self._instructions.append((SCALE_ADD, target, source, 1.0, self._get_register(0.0)))

    def _finish_block(self, outputs: Sequence[Number]) -> np.ndarray:
        """Returns the pending instructions, followed by copies of `outputs` to I/O registers."""
        for register, output in enumerate(outputs, self.io_register):
            self._emit_copy(register, self._get_register(output))
        code = np.reshape(self._instructions, (-1, 5))
        self._instructions = []
        has_immediate = code[:, 0] == SCALE_ADD
        immediates = code[has_immediate, 3].astype(np.float32)
        code[has_immediate, 3] = immediates.view(np.int32)
        return code.astype(np.int32)

    def _get_register(self, operand: Any) -> int:
        """Returns the register of `operand`. A new constant is assigned one."""
        if isinstance(operand, Value):
            return self._registers[operand]
        if operand not in self.constants:
            self.constants[operand] = next(self._new_registers)
        return self.constants[operand]

    def _allocate_register(self, value: Value) -> int:
        register = self._free_registers.pop() if self._free_registers else next(self._new_registers)
        self._registers[value] = register
        return register

    def _release_operands(self, node: Value | Call) -> None:
        for operand in node.operands:
            if self._last_user[operand] is node and operand in self._registers:
                self._free_registers.append(self._registers.pop(operand))
