"""Vector arithmetic for numba intrinsics, where the compiler would not keep sums in registers by itself."""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit

INTEGERS = {torch.float32: torch.int32, torch.bfloat16: torch.int16}  # NumPy has no bf16, so kernels read bits


@njit(inline='always')
def shift_to_fp32(bits: np.ndarray) -> int:
    """Return the left shift that turns an array's integers into the bits of fp32."""
    return 32 - 8 * bits.itemsize


@njit(inline='always')
def allocate_aligned_floats(count: int) -> np.ndarray:
    """Return an empty array that starts on a cache line."""
    room = np.empty(count + 16, np.float32)
    first = (64 - np.int64(room.ctypes.data) % 64) % 64 // 4
    return room[first : first + count]


def get_data_pointers(context: Any, builder: Any, signature: Any, args: Any, *indices: int) -> list[Any]:
    """Return the data pointers of an intrinsic's arguments at ``indices``."""
    return [context.make_array(signature.args[i])(context, builder, args[i]).data for i in indices]


class Vectors:
    """Emits operations on ``lanes`` floats at a time."""

    def __init__(self, builder: Any, lanes: int) -> None:
        self.builder, self.lanes, self.type = builder, lanes, ir.VectorType(ir.FloatType(), lanes)

    def _get_pointer(self, floats: Any, vector: int) -> Any:
        first = self.builder.gep(floats, [ir.IntType(64)(vector * self.lanes)])
        return self.builder.bitcast(first, self.type.as_pointer())

    def load(self, floats: Any, vector: int = 0) -> Any:
        """Read the vector that lies ``index`` vectors past a pointer to floats."""
        return self.builder.load(self._get_pointer(floats, vector), align=4)

    def store(self, value: Any, floats: Any, vector: int = 0) -> None:
        """Write where ``load`` would read."""
        self.builder.store(value, self._get_pointer(floats, vector), align=4)

    def spread(self, value: Any) -> Any:
        """Copy a float to every lane."""
        first = self.builder.insert_element(ir.Constant(self.type, None), value, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), self.lanes), None))

    def unpair(self, words: Any) -> list[Any]:
        """Widen the bf16 numbers in the low halves of the lanes, and those in the high halves."""
        builder, integers = self.builder, ir.VectorType(ir.IntType(32), self.lanes)
        bits = builder.bitcast(words, integers)
        halves = builder.shl(bits, integers([16] * self.lanes)), builder.and_(bits, integers([-1 << 16] * self.lanes))
        return [builder.bitcast(half, self.type) for half in halves]

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        """Return ``a * b + c``."""
        return self.builder.fadd(self.builder.fmul(a, b, flags=['contract']), c, flags=['contract'])
