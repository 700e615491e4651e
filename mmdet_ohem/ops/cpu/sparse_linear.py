"""A linear layer for inputs that are mostly zeros or repeats, on the CPU.

After ReLU and RoIPool most of fc6's inputs are zero, and overlapping RoIs
often pool the same maximum. So the inputs are cut into blocks, and within each
block the RoIs are sorted to put like beside like. An RoI's sum is then the sum
before it, corrected for the inputs that changed.

Shapes: x (R, blocks, depth); weights (M, blocks, depth); plans (blocks, R). A
panel holds one block's weights for a strip of outputs, in 64 words an input. A
word is one fp32 weight or two bf16 ones; sums are always fp32.
"""

from typing import Any

import numpy as np
import torch
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from .jit import tensor_kernel
from .vectors import INTEGERS, Vectors, allocate_aligned_floats, get_data_pointers, shift_to_fp32

_WORDS = 64
_RUN = 64  # a sum starts afresh this often, so that rounding errors cannot pile up
_DEPTH = {torch.float32: 128, torch.bfloat16: 256}
_DENSE = {torch.float32: 0.55, torch.bfloat16: 0.33}  # above this fraction of changes, a plain product is faster
_PACKING = 40  # filling the panels takes as long as this many RoIs with every input changed


@intrinsic
def _advance(
    _: Any, out: Any, sums: Any, panel: Any, rows: Any, changes: Any, at: Any, fresh: Any, start: Any, stop: Any
) -> Any:
    """Clear ``sums`` if fresh, add ``changes[j] * panel[rows[j]]`` for j in start..stop, and add them to ``out.flat[at:]``."""
    paired = panel.dtype == types.int16

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out_, sums_, panel_, rows_, changes_ = get_data_pointers(context, builder, signature, args, 0, 1, 2, 3, 4)
        vectors, panel_, out_ = (
            Vectors(builder, _WORDS),
            builder.bitcast(panel_, out_.type),
            builder.gep(out_, [args[5]]),
        )
        starts = [builder.select(args[6], vectors.type(None), vectors.load(sums_, half)) for half in range(1 + paired)]
        totals = [cgutils.alloca_once_value(builder, value) for value in starts]
        with cgutils.for_range(builder, args[8], start=args[7]) as loop:
            row = builder.zext(builder.load(builder.gep(rows_, [loop.index])), loop.index.type)
            words = vectors.load(builder.gep(panel_, [builder.mul(row, row.type(_WORDS))]))
            change = vectors.spread(builder.load(builder.gep(changes_, [loop.index])))
            for weights, total in zip(vectors.unpair(words) if paired else [words], totals, strict=True):
                builder.store(vectors.multiply_add(change, weights, builder.load(total)), total)
        for half, total in enumerate(totals):
            vectors.store(builder.load(total), sums_, half)
            vectors.store(builder.fadd(builder.load(total), vectors.load(out_, half)), out_, half)

    return types.void(out, sums, panel, rows, changes, types.intp, types.boolean, types.intp, types.intp), build


@njit(inline='always')
def _compute_sort_key(block: np.ndarray) -> int:
    """Join a byte from each of eight maxima. The more two RoIs overlap, the more of those they share."""
    key = 0
    for part in block.reshape(8, -1):
        top = part[0]
        for k in range(len(part)):
            top = max(top, part[k])
        key = key << 8 | (top << shift_to_fp32(block)) >> 16 & 0xFF
    return key


@tensor_kernel
def _plan(x: np.ndarray, order: np.ndarray, fresh: np.ndarray, counts: np.ndarray) -> None:
    """Sort each block's RoIs, and count their changes from the one before or, if those are fewer, from zero."""
    for block in prange(len(order)):
        keys = np.empty(len(x), np.int64)
        for r in range(len(x)):
            keys[r] = _compute_sort_key(x[r, block])
        order[block] = np.argsort(keys, kind='mergesort')
        for i in range(len(x)):
            now, last = x[order[block, i], block], x[order[block, i - 1], block]
            from_zero = from_last = 0
            for k in range(len(now)):
                from_zero += now[k] != 0
                from_last += now[k] != last[k]
            fresh[block, i] = i % _RUN == 0 or from_zero <= from_last
            counts[block, i] = from_zero if fresh[block, i] else from_last


@tensor_kernel
def _list_changes(
    x: np.ndarray, order: np.ndarray, fresh: np.ndarray, ends: np.ndarray, rows: np.ndarray, changes: np.ndarray
) -> None:
    count, _, depth = x.shape
    for block in prange(len(order)):
        now, last = np.empty(depth, np.int32), np.empty(depth, np.int32)
        now_values, last_values = now.view(np.float32), last.view(np.float32)
        for i in range(count):
            part, keep = x[order[block, i], block], not fresh[block, i]
            for k in range(depth):
                last[k], now[k] = now[k] * keep, part[k] << shift_to_fp32(x)
            position, stop, row = (
                np.uint64(ends[block * count + i]),
                np.uint64(ends[block * count + i + 1]),
                np.uint64(0),
            )
            while position < stop:  # a repeat is written and then overwritten, which costs less than a branch
                rows[position], changes[position] = row, now_values[row] - last_values[row]
                position += np.uint64(now[row] != last[row])
                row += np.uint64(1)


@njit(inline='always')
def _to_bf16(bits: int) -> int:
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 & 0xFFFF  # to the nearest, and ties to even, as autocast does


@njit(inline='always')
def _copy_panel(words: np.ndarray, weights: np.ndarray, first_in: int, first_out: int) -> None:
    for k in range(len(words)):
        source, target = weights[first_in + k, first_out:], words[k]
        for m in range(_WORDS):
            target[m] = source[m]


@njit(inline='always')
def _pair_panel(words: np.ndarray, weights: np.ndarray, first_in: int, first_out: int) -> None:
    column = np.empty(len(words), np.int32)
    for m in range(_WORDS):
        low, high = weights[first_out + m, first_in:], weights[first_out + _WORDS + m, first_in:]
        for k in range(len(column)):  # apart from the loop below, so that it is vectorised
            column[k] = _to_bf16(low[k]) | _to_bf16(high[k]) << 16
        for k in range(len(column)):
            words[k, m] = column[k]


@tensor_kernel
def _multiply(
    x: np.ndarray,
    order: np.ndarray,
    fresh: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
    changes: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the products to ``out``, which is (strips, R, width)."""
    (count, blocks, depth), width = x.shape, out.shape[2]
    for strip in prange(len(out)):
        words = allocate_aligned_floats(depth * _WORDS).view(np.int32).reshape(depth, _WORDS)
        panel, sums = words.view(x.dtype), allocate_aligned_floats(width)
        for block in range(blocks):
            if width == _WORDS:
                _copy_panel(words, weights, block * depth, strip * width)
            else:
                _pair_panel(words, weights, block * depth, strip * width)
            for i in range(count):
                at, span = (strip * count + order[block, i]) * width, block * count + i
                _advance(out, sums, panel, rows, changes, at, fresh[block, i], ends[span], ends[span + 1])


def sparse_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor | None:
    """Return ``linear(x, weight, bias)`` with no graph, or None if it would be no faster than torch's.

    ``x`` is fp32 or bf16 on the CPU and sets the precision; the parameters are fp32.
    """
    depth, width = _DEPTH[x.dtype], _WORDS * 4 // x.element_size()
    limit = (_DENSE[x.dtype] * len(x) - _PACKING) * x.shape[1]
    weights = weight.detach().T if x.dtype == torch.float32 else weight.detach()
    if limit <= 0 or x.shape[1] % depth or len(weight) % width or not weights.is_contiguous():
        return None
    bits = x.detach().contiguous().view(INTEGERS[x.dtype]).unflatten(1, (-1, depth))
    order, fresh, counts = (torch.empty(bits.shape[1], len(x), dtype=t) for t in (torch.long, torch.bool, torch.long))
    _plan(bits, order, fresh, counts)
    ends = torch.nn.functional.pad(counts.flatten().cumsum(0), (1, 0))
    total = int(ends[-1])
    if total >= limit:
        return None
    plan = bits, order, fresh, ends, torch.empty(total, dtype=torch.uint8), torch.empty(total)
    _list_changes(*plan)
    out = bias.detach().to(x.dtype).float().view(-1, 1, width).repeat(1, len(x), 1)
    _multiply(*plan, weights.view(torch.int32), out)
    return out.to(x.dtype).transpose(0, 1).flatten(1)
