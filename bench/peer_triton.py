"""Plain, untuned Triton kernels for the large products. They are compiled for sm_90 and not run."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

SCALE = tl.constexpr(1.442695 / 8)  # of a score, for powers of 2


@triton.jit
def dense(
    x: tl.tensor, weights: tl.tensor, bias: tl.tensor, y: tl.tensor, TILE: tl.constexpr
) -> None:
    rows = (tl.program_id(0) * TILE[0] + tl.arange(0, TILE[0]))[:, None]
    columns = (tl.program_id(1) * TILE[1] + tl.arange(0, TILE[1]))[None, :]
    sums = tl.zeros((TILE[0], TILE[1]), tl.float32)
    for start in range(0, 4096, TILE[2]):
        inner = start + tl.arange(0, TILE[2])
        left = tl.load(x + rows * 4096 + inner[None, :])
        right = tl.load(weights + inner[:, None] * 4096 + columns)
        sums = tl.dot(left, right, sums, input_precision="ieee")
    tl.store(y + rows * 4096 + columns, sums + tl.load(bias + columns))


@triton.jit
def convolution(
    x: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
) -> None:
    """3 × 3, with channels last, a bias and a relu. A block takes 128 pixels."""
    pixels = (tl.program_id(0) * 128 + tl.arange(0, 128))[:, None]
    filters = tl.arange(0, CHANNELS)[None, :]
    sums = tl.zeros((128, CHANNELS), tl.float32)
    for turn in range(9 * CHANNELS // 64):
        tap, inner = turn // (CHANNELS // 64), tl.arange(0, 64)
        down, across = tap // 3 - 1, tap % 3 - 1
        row, column = pixels // SIDE % SIDE + down, pixels % SIDE + across
        inside = (row >= 0) & (row < SIDE) & (column >= 0) & (column < SIDE)
        channels = turn % (CHANNELS // 64) * 64 + inner[None, :]
        left = tl.load(x + (pixels + down * SIDE + across) * CHANNELS + channels, inside, 0)
        right = tl.load(weights + (turn * 64 + inner[:, None]) * CHANNELS + filters)
        sums = tl.dot(left, right, sums)
    result = tl.maximum(sums + tl.load(bias + filters), 0)
    tl.store(y + pixels * CHANNELS + filters, result.to(y.dtype.element_ty))


@triton.jit
def mlp(
    x: tl.tensor, weights: tl.tensor, bias: tl.tensor, y: tl.tensor, ROWS: tl.constexpr
) -> None:
    """Three layers of 64 with a relu, and one of 16. Its input has 16 bits already."""
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    terms, wide, narrow = tl.arange(0, 64)[:, None], tl.arange(0, 64), tl.arange(0, 16)
    values = tl.load(x + rows * 64 + wide[None, :])
    for layer in tl.static_range(3):
        sums = tl.dot(values, tl.load(weights + layer * 4096 + terms * 64 + wide[None, :]))
        sums += tl.load(bias + layer * 64 + wide[None, :])
        values = tl.maximum(sums, 0).to(x.dtype.element_ty)
    last = tl.dot(values, tl.load(weights + 3 * 4096 + terms * 16 + narrow[None, :]))
    tl.store(y + rows * 16 + narrow[None, :], last + tl.load(bias + 3 * 64 + narrow[None, :]))


@triton.jit
def rows_of(head: tl.tensor, first: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    return head + (first + tl.arange(0, COUNT))[:, None] * 64 + tl.arange(0, 64)[None, :]


@triton.jit
def attention(x: tl.tensor, unused: tl.tensor, levels: tl.tensor, y: tl.tensor) -> None:
    """One causal head of 64, over 1,024 steps. `x` holds the queries, keys and values in turn.

    A block takes 128 queries, and its keys 64 at a time: those that need no mask, then the others.
    """
    first = tl.program_id(0) * 128
    own = first + tl.arange(0, 128)
    queries = tl.load(rows_of(x, first, 128))
    highest = tl.full((128,), -float("inf"), tl.float32)
    total, sums = tl.zeros((128,), tl.float32), tl.zeros((128, 64), tl.float32)
    for masks in tl.static_range(2):
        for start in range(masks * first, first + masks * 128, 64):
            scores = tl.dot(queries, tl.load(rows_of(x, 1024 + start, 64)).T)
            if masks:
                seen = own[:, None] >= (start + tl.arange(0, 64))[None, :]
                scores = tl.where(seen, scores, -float("inf"))
            higher = tl.maximum(highest, tl.max(scores, 1) * SCALE)
            weights, decay = tl.exp2(scores * SCALE - higher[:, None]), tl.exp2(highest - higher)
            highest, total = higher, total * decay + tl.sum(weights, 1)
            values = tl.load(rows_of(x, 2048 + start, 64))
            sums = tl.dot(weights.to(values.dtype), values, sums * decay[:, None])
    tl.store(levels + own, highest + tl.log2(total))
    tl.store(rows_of(y, first, 128), sums * (1 / total)[:, None])


@triton.jit
def query_gradient(x: tl.tensor, cotangent: tl.tensor, levels: tl.tensor, y: tl.tensor) -> None:
    """After the log-sum-exp, `levels` holds each query's output times its cotangent."""
    first = tl.program_id(0) * 128
    own = first + tl.arange(0, 128)
    queries, slopes = tl.load(rows_of(x, first, 128)), tl.load(rows_of(cotangent, first, 128))
    level, mean = tl.load(levels + own)[:, None], tl.load(levels + 1024 + own)[:, None]
    sums = tl.zeros((128, 64), tl.float32)
    for masks in tl.static_range(2):
        for start in range(masks * first, first + masks * 128, 64):
            keys = tl.load(rows_of(x, 1024 + start, 64))
            weights = tl.exp2(tl.dot(queries, keys.T) * SCALE - level)
            if masks:
                weights = tl.where(own[:, None] >= (start + tl.arange(0, 64))[None, :], weights, 0)
            changes = tl.dot(slopes, tl.load(rows_of(x, 2048 + start, 64)).T) - mean
            sums = tl.dot((weights * changes).to(keys.dtype), keys, sums)
    tl.store(rows_of(y, first, 128), sums / 8)


@triton.jit
def key_gradients(x: tl.tensor, cotangent: tl.tensor, levels: tl.tensor, y: tl.tensor) -> None:
    first = tl.program_id(0) * 128
    own = first + tl.arange(0, 128)
    keys, values = tl.load(rows_of(x, 1024 + first, 128)), tl.load(rows_of(x, 2048 + first, 128))
    of_keys, of_values = tl.zeros((128, 64), tl.float32), tl.zeros((128, 64), tl.float32)
    for masks in tl.static_range(2):
        for start in range(first if masks else first + 128, first + 128 if masks else 1024, 64):
            others = (start + tl.arange(0, 64))[None, :]
            queries = tl.load(rows_of(x, start, 64))
            slopes = tl.load(rows_of(cotangent, start, 64))
            weights = tl.exp2(tl.dot(keys, queries.T) * SCALE - tl.load(levels + others))
            if masks:
                weights = tl.where(others >= own[:, None], weights, 0)
            of_values = tl.dot(weights.to(slopes.dtype), slopes, of_values)
            changes = tl.dot(values, slopes.T) - tl.load(levels + 1024 + others)
            of_keys = tl.dot((weights * changes).to(queries.dtype), queries, of_keys)
    tl.store(rows_of(y, 1024 + first, 128), of_keys / 8)
    tl.store(rows_of(y, 2048 + first, 128), of_values)


def cubin(name: str, operand: str, result: str, **constants: object) -> bytes:
    """For eight warps."""
    kernel = globals()[name]
    types = [f"*{operand}", f"*{operand}", "*fp32", f"*{result}"] + ["constexpr"] * len(constants)
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(4)}
    signature = dict(zip(kernel.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    options = {"num_warps": 8, "num_stages": 3, "enable_fp_fusion": True}
    return bytes(triton.compile(source, GPUTarget("cuda", 90, 32), options).asm["cubin"])
