"""Kernels for Triton to compile. It chooses their instructions, layouts and barriers."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper


@triton.jit
def load_tile(matrix, rows, columns, height, width, BY_COLUMNS: tl.constexpr):
    offsets = columns * height + rows if BY_COLUMNS else rows * width + columns
    return tl.load(matrix + offsets, (rows < height) & (columns < width), 0)


@triton.jit
def matmul(
    a,
    b,
    c,
    m,
    n,
    k,
    TILE: tl.constexpr,
    A_BY_COLUMNS: tl.constexpr,
    B_BY_COLUMNS: tl.constexpr,
):
    unit: tl.constexpr = 16 if a.dtype.element_ty.is_int8() else 8
    m, n, k = m // unit * unit, n // unit * unit, k // unit * unit  # so that rows are aligned
    rows = (tl.program_id(0) * TILE[0] + tl.arange(0, TILE[0]))[:, None]
    columns = (tl.program_id(1) * TILE[1] + tl.arange(0, TILE[1]))[None, :]
    sums = tl.zeros((TILE[0], TILE[1]), c.dtype.element_ty)
    for start in range(0, k, TILE[2]):
        inner = start + tl.arange(0, TILE[2])
        left = load_tile(a, rows, inner[None, :], m, k, A_BY_COLUMNS)
        right = load_tile(b, inner[:, None], columns, k, n, B_BY_COLUMNS)
        sums = tl.dot(left, right, sums, out_dtype=sums.dtype)
    tl.store(c + rows * n + columns, sums, (rows < m) & (columns < n))


@triton.jit
def attention(queries, keys, values, out, steps):
    """One head of 64, whose weights reach the second product in registers."""
    rows = (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None] * 64 + tl.arange(0, 64)[None, :]
    query = tl.load(queries + rows)
    highest = tl.full((64,), -float("inf"), tl.float32)
    total = tl.zeros((64,), tl.float32)
    sums = tl.zeros((64, 64), tl.float32)
    for start in range(0, steps, 32):
        others = (start + tl.arange(0, 32))[:, None] * 64 + tl.arange(0, 64)[None, :]
        scores = tl.dot(query, tl.load(keys + others).T)
        new_highest = tl.maximum(highest, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_highest[:, None]), tl.exp2(highest - new_highest)
        highest, total = new_highest, total * decay + tl.sum(weights, 1)
        sums = tl.dot(weights.to(query.dtype), tl.load(values + others), sums * decay[:, None])
    tl.store(out + rows, sums / total[:, None])


@triton.jit
def matmul_by_tma(a, b, c, k, B_BY_COLUMNS: tl.constexpr):
    row, column = tl.program_id(0) * c.block_shape[0], tl.program_id(1) * c.block_shape[1]
    sums = tl.zeros(c.block_shape, tl.float32)
    for start in range(0, k, a.block_shape[1]):
        right = b.load([column, start]).T if B_BY_COLUMNS else b.load([start, column])
        sums = tl.dot(a.load([row, start]), right, sums)
    c.store([row, column], sums.to(c.dtype))


@triton.jit
def load_box(tensor, out, plane, row, column):
    box = tensor.load([plane, row, column])
    tl.store(out + tl.arange(0, box.numel), box.reshape(box.numel))


@triton.jit
def store_box(values, tensor, plane, row, column, COUNT: tl.constexpr):
    box = tl.load(values + tl.arange(0, COUNT))
    tensor.store([plane, row, column], box.reshape(tensor.block_shape))


@gluon.jit
def square(matrix, layout: gl.constexpr):
    rows = gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None]
    return matrix + rows * 64 + gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def product_in_layout(
    a, b, c, SWIZZLE: gl.constexpr, TRANSPOSED: gl.constexpr, A_IN_REGISTERS: gl.constexpr
):
    """In Gluon a kernel names its layouts, so this reaches those that Triton would not choose."""
    element: gl.constexpr = a.dtype.element_ty
    bits: gl.constexpr = element.primitive_bitwidth
    plain: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    summed: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 256 // bits])
    if A_IN_REGISTERS:
        left = gl.load(square(a, gl.DotOperandLayout(0, summed, 32 // bits)))
    else:
        rows: gl.constexpr = gl.NVMMASharedLayout(SWIZZLE, bits, transposed=TRANSPOSED)
        left = gl.allocate_shared_memory(element, [64, 64], rows, gl.load(square(a, plain)))
    columns: gl.constexpr = gl.NVMMASharedLayout(SWIZZLE, bits, transposed=not TRANSPOSED)
    right = gl.allocate_shared_memory(element, [64, 64], columns, gl.load(square(b, plain)))
    hopper.fence_async_shared()
    sums = hopper.warpgroup_mma(left, right, gl.zeros([64, 64], gl.float32, summed))
    gl.store(square(c, summed), sums)


@triton.jit
def add_after_waiting(weights, inputs, out):
    """The weights are loaded while the kernel that makes the inputs may still be running."""
    offsets = tl.program_id(0) * 128 + tl.arange(0, 128)
    weight = tl.load(weights + offsets)
    tl.extra.cuda.gdc_wait()
    tl.extra.cuda.gdc_launch_dependents()
    tl.store(out + offsets, weight + tl.load(inputs + offsets))
