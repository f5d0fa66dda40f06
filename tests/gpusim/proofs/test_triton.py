"""The simulator runs what Triton emits, which hardware has proved, and catches it when spoiled."""

import functools
import importlib
import re

import numpy as np
import pytest
from launcher import TYPES, Launch, TensorMap, assert_exact, byte_operands, eighths, operands, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("simulator")]

NAMES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "int8": "i8", "int32": "i32"}
# No size is a whole number of tiles.
M, N, K = 136, 72, 200


@pytest.fixture(autouse=True)
def private_triton_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")


@functools.cache
def compile_kernel(name, types, architecture, warps, **constants):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.experimental.gluon._runtime import GluonASTSource

    function = getattr(importlib.import_module("kernels.by_triton"), name)
    signature = dict(zip(function.arg_names, types + ("constexpr",) * len(constants), strict=True))
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if kind[0] == "*"}
    source = GluonASTSource if function.is_gluon() else triton.compiler.ASTSource
    target, options = GPUTarget("cuda", architecture, 32), {"num_warps": warps, "num_stages": 3}
    return triton.compile(source(function, signature, constants, aligned), target, options)


def type_of(argument):
    if isinstance(argument, TensorMap):
        return f"tensordesc<{NAMES[argument.tensor.dtype.name]}{argument.box}>"
    return f"*{NAMES[argument.dtype.name]}" if isinstance(argument, np.ndarray) else "i32"


def launch(name, arguments, grid=(1, 1, 1), architecture=90, warps=4, **constants):
    kernel = compile_kernel(name, tuple(map(type_of, arguments)), architecture, warps, **constants)
    layouts, values = iter(kernel.metadata.tensordesc_meta or []), []
    for argument in arguments:
        values.append(argument)
        if isinstance(argument, TensorMap):  # its sizes and strides follow it
            layout, tensor = next(layouts), argument.tensor
            argument.box, argument.swizzle = layout["block_size"], layout["swizzle"]
            values += [*tensor.shape, *(stride // tensor.itemsize for stride in tensor.strides)]
    # The last two parameters point to scratch memory, which these kernels do not use.
    block = (32 * warps, 1, 1)
    return Launch(kernel.asm["ptx"], name, [*values, 0, 0], grid, block, kernel.metadata.shared)


def matmul(precision, architecture=90, tile=(64, 64, 32), by_columns=(False, False)):
    a, b, c, expected = operands(precision, M, N, K)
    stored = [x.T.copy() if turned else x for x, turned in zip((a, b), by_columns, strict=True)]
    kernel = launch(
        "matmul",
        [*stored, c, M, N, K],
        (-(-M // tile[0]), -(-N // tile[1]), 1),
        architecture,
        tile[0] // 16,
        TILE=tile,
        A_BY_COLUMNS=by_columns[0],
        B_BY_COLUMNS=by_columns[1],
    )
    return c, kernel, expected


def matmul_by_tma(precision, b_by_columns=False, result_precision="tf32"):
    a, b, c, expected = operands(precision, M, N, K)
    c = c.astype(TYPES[result_precision])
    right = TensorMap(b.T.copy(), [32, 64]) if b_by_columns else TensorMap(b, [64, 32])
    arguments = [TensorMap(a, [64, 64]), right, TensorMap(c, [64, 32]), K]
    kernel = launch("matmul_by_tma", arguments, (3, 3, 1), B_BY_COLUMNS=b_by_columns)
    return c, kernel, expected.astype(c.dtype)


@pytest.mark.parametrize("precision", TYPES)
def test_mma_sync(precision):
    c, kernel, expected = matmul(precision, 80)
    assert "cp.async" in kernel.ptx
    assert "ldmatrix" in kernel.ptx
    assert re.search(rf"mma\.sync\S*\.{precision}\.{precision}\.f32", kernel.ptx)
    assert_exact(run(c, kernel), expected)


def test_mma_sync_without_transposing():
    c, kernel, expected = matmul("f16", 80)
    kernel.ptx = kernel.ptx.replace(".trans", "")
    assert np.abs(run(c, kernel).result - expected).max() > 1


@pytest.mark.parametrize(
    ("precision", "tile", "by_columns"),
    [
        *((precision, (64, 64, 32), (False, False)) for precision in TYPES),
        ("bf16", (128, 256, 64), (False, False)),
        ("f16", (128, 128, 64), (True, True)),
        ("f16", (64, 16, 16), (True, False)),
        ("tf32", (128, 128, 32), (False, True)),
    ],
)
def test_wgmma(precision, tile, by_columns):
    c, kernel, expected = matmul(precision, 90, tile, by_columns)
    assert re.search(rf"wgmma\.mma_async\S*\.f32\.{precision}\.{precision}", kernel.ptx)
    outcome = run(c, kernel)
    assert_exact(outcome, expected)
    padded = [-(-size // step) * step for size, step in zip((M, N, K), tile, strict=True)]
    assert outcome.launches[0]["tensor_multiply_adds"] == np.prod(padded)
    assert outcome.launches[0]["instructions"]["mma"] == 0


@pytest.mark.parametrize(
    ("precision", "swizzle", "transposed", "a_in_registers"),
    [
        *(("bf16", size, turned, False) for size in (32, 64, 128) for turned in (False, True)),
        ("tf32", 32, False, False),
        ("tf32", 128, False, True),
        ("f16", 128, True, True),
    ],
)
def test_wgmma_layouts(precision, swizzle, transposed, a_in_registers):
    a, b, c, expected = operands(precision, 64, 64, 64)
    constants = {"SWIZZLE": swizzle, "TRANSPOSED": transposed, "A_IN_REGISTERS": a_in_registers}
    kernel = launch("product_in_layout", [a, b, c], **constants)
    assert bool(re.search(r"wgmma\.mma_async.*\}, \{", kernel.ptx)) == a_in_registers
    assert_exact(run(c, kernel), expected)


@pytest.mark.parametrize(("architecture", "instruction"), [(80, "mma.sync"), (90, "wgmma")])
def test_bytes(architecture, instruction):
    sizes, tile = (144, 80, 400), (64, 64, 128)
    a, b, c, expected = byte_operands(np.int8, np.int8, *sizes)
    constants = {"TILE": tile, "A_BY_COLUMNS": False, "B_BY_COLUMNS": True}
    kernel = launch("matmul", [a, b.T.copy(), c, *sizes], (3, 2, 1), architecture, **constants)
    assert re.search(rf"{instruction}\S*k32\S*\.s32\.s8\.s8", kernel.ptx)
    outcome = run(c, kernel)
    assert_exact(outcome, expected)
    assert outcome.launches[0]["tensor_multiply_adds"] == 192 * 128 * 512


def test_attention():
    queries, keys, values = (eighths((128, 64), "f16", seed) / 16 for seed in range(3))
    out = np.full((128, 64), np.nan, np.float32)
    outcome = run(out, launch("attention", [queries, keys, values, out, 128], (2, 1, 1)))
    assert outcome.errors == ""
    weights = np.exp2(queries.astype(float) @ keys.T)
    # The kernel rounds each weight to f16, and no value is above 1.
    expected = weights / weights.sum(1, keepdims=True) @ values
    np.testing.assert_allclose(outcome.result, expected, rtol=0, atol=2**-11)


@pytest.mark.parametrize(
    ("precision", "b_by_columns", "result_precision"),
    [("bf16", False, "bf16"), ("f16", True, "tf32"), ("tf32", True, "tf32")],
)
def test_matmul_by_tma(precision, b_by_columns, result_precision):
    c, kernel, expected = matmul_by_tma(precision, b_by_columns, result_precision)
    assert "elect.sync" in kernel.ptx
    assert "stmatrix" in kernel.ptx or result_precision == "tf32"
    outcome = run(c, kernel)
    assert_exact(outcome, expected)
    counts, element_bytes = outcome.launches[0], np.dtype(TYPES[precision]).itemsize
    assert counts["tma_loaded_bytes"] == 9 * (64 + 32) * 256 * element_bytes
    assert counts["global_loads"]["unique_bytes"] == (M + N) * K * element_bytes
    assert counts["global_stores"]["bytes"] == c.nbytes


# Ordinary accesses face TMA's here, so each swizzle is proved apart from wgmma's.
@pytest.mark.parametrize(("width", "swizzle"), [(4, 0), (8, 1), (16, 2), (32, 3)])
def test_boxes_at_the_edges(width, swizzle):
    tensor, box = eighths((3, 10, 36), "tf32", 1), [2, 16, width]
    out = np.full(box, np.nan, np.float32)
    for corner in [(-1, -2, -4), (2, 3, 32)]:
        source = TensorMap(tensor, box)
        kernel = launch("load_box", [source, out, *corner])
        assert source.swizzle == swizzle
        inside = tuple(slice(32 + at, 32 + at + n) for at, n in zip(corner, box, strict=True))
        assert_exact(run(out, kernel), np.pad(tensor, 32)[inside])

    values, expected = eighths(box, "tf32", 2), tensor.copy()
    expected[2:, 3:, 32:] = values[:1, :7, :4]
    kernel = launch("store_box", [values, TensorMap(tensor, box), 2, 3, 32], COUNT=values.size)
    assert_exact(run(tensor, kernel), expected)


def test_a_tf32_map_rounds_as_tritons_interpreter_does():
    from triton.runtime.interpreter import _round_f32_to_tf32

    tensor = (1 + np.arange(256, dtype=np.float32) / 2**13).reshape(1, 8, 32)
    out = np.full(tensor.shape, np.nan, np.float32)
    kernel = launch("load_box", [TensorMap(tensor, [1, 8, 32], element="tf32"), out, 0, 0, 0])
    assert_exact(run(out, kernel), _round_f32_to_tf32(tensor))


@pytest.mark.parametrize(
    ("make", "pattern", "replacement", "message"),
    [
        (lambda: matmul("f16", 80), r"(async.wait_group\s+)2", r"\g<1>3", "cp.async has not been"),
        (lambda: matmul("f16"), r"(wait_group.sync.aligned) 0", r"\1 1", "accumulator is read"),
        (lambda: matmul("f16"), r"(wait_group.sync.aligned) 1", r"\1 2", "may still be reading"),
        (lambda: matmul("f16"), r"fence.proxy.async.*;", "", "no fence.proxy.async"),
        (lambda: matmul("f16"), r"wgmma.fence.*;", "", "wgmma.fence is missing"),
        (lambda: matmul_by_tma("f16"), r"fence.proxy.async.*;", "", "no fence.proxy.async"),
        (lambda: matmul_by_tma("f16"), r", 12288;", ", 8192;", "deadlock"),
        (lambda: matmul_by_tma("f16"), r", 12288;", ", 12304;", "0 of 1 arrivals and 16 bytes"),
        (lambda: matmul_by_tma("f16"), r"(mbarrier.init.*), 1;", r"\1, 2;", "1 of 2 arrivals"),
        (lambda: matmul_by_tma("f16"), r"(try_wait.*), %r\d+;", r"\1, 1;", "deadlock"),
        (lambda: matmul_by_tma("f16"), r"mbarrier.try_wait.*\n.*bra.*;", "", "not been waited for"),
        (lambda: matmul_by_tma("f16"), r"cp.async.bulk.wait.*;", "", "the block ends"),
    ],
)
def test_planted_fault_is_caught(make, pattern, replacement, message):
    c, kernel, _ = make()
    kernel.ptx, count = re.subn(pattern, replacement, kernel.ptx)
    assert count
    assert message in run(c, kernel).errors


def test_dependent_launch():
    weights, inputs, between, out = (eighths(256, "tf32", seed) for seed in range(4))
    first = launch("add_after_waiting", [weights, inputs, between], (2, 1, 1))
    second = launch("add_after_waiting", [weights, between, out], (2, 1, 1))
    second.overlaps = True
    assert_exact(run(out, first, second), 2 * weights + inputs)

    second.arguments[:2] = [between, weights]
    assert "with no griddepcontrol.wait between" in run(out, first, second).errors
