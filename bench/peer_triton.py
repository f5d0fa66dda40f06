"""Plain, untuned Triton kernels for the large products. They are compiled for sm_90 and not run."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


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


def cubin(name: str, operand: str, result: str, **constants: object) -> bytes:
    """For eight warps."""
    kernel = {"dense": dense, "convolution": convolution, "mlp": mlp}[name]
    types = [f"*{operand}", f"*{operand}", "*fp32", f"*{result}"] + ["constexpr"] * len(constants)
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(4)}
    signature = dict(zip(kernel.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    options = {"num_warps": 8, "num_stages": 3, "enable_fp_fusion": True}
    return bytes(triton.compile(source, GPUTarget("cuda", 90, 32), options).asm["cubin"])
