"""A library has versions for the instructions that only some processors have, and picks one."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx_graphs import evaluate, normal, parse, save
from test_half_products import to_bf16
from test_packed_products import integers

CROSS_COMPILER = "aarch64-linux-gnu-gcc"
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="not x86")

CALLER = """
    #include "model.h"
    #include <stdio.h>

    static float x[53][140], y[3][53][70];

    int main(void)
    {
        model_model *model;
        return fread(x, sizeof x, 1, stdin) != 1 || model_create(&model, NULL) != NNC_OK ||
               model_run(model, x[0], y[0][0], y[1][0], y[2][0]) != NNC_OK ||
               fwrite(y, sizeof y, 1, stdout) != 1;
    }
"""


def three_products():
    text = """(float[53, 140] x) => (of_bytes, widened, of_halves) {
        q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
        v = DequantizeLinear(w, step, zeros) of_bytes = MatMul(d, v) widened = MatMul(x, v)
        of_halves = MatMul(x, u) }"""
    constants = {"step": np.float32(1 / 32), "zero": np.uint8(140), "zeros": np.uint8(200)}
    weights = {"w": integers(np.uint8, 140, 70), "u": to_bf16(normal(140, 70))}
    return parse(text, opset=21, **weights, **constants)


def check_results(output, x, rounds):
    actual, model = np.frombuffer(output, np.float32).reshape(3, 53, 70), three_products()
    expected = evaluate(model, {"x": x})
    np.testing.assert_array_equal(actual[0], expected["of_bytes"])
    np.testing.assert_allclose(actual[1], expected["widened"], rtol=0, atol=2e-4)
    of_halves = evaluate(model, {"x": to_bf16(x) if rounds else x})["of_halves"]
    np.testing.assert_allclose(actual[2], of_halves, rtol=0, atol=1e-4)


def link_caller(nnc, compiler, processor):
    flags = ["--cpu", processor, "--precision", "bf16"]
    library = nnc.compile(save(nnc, three_products()), *flags).library
    program = nnc.folder / "caller"
    command = [compiler, nnc.write("caller.c", CALLER), library, "-o", program]
    subprocess.run([*command, f"-Wl,-rpath,{nnc.folder}"], check=True)
    return library, program


def test_arm_processors_of_three_ages(nnc, monkeypatch):
    if not (shutil.which(CROSS_COMPILER) and shutil.which("qemu-aarch64")):
        pytest.skip("needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user")
    monkeypatch.setenv("CC", CROSS_COMPILER)
    program, x = link_caller(nnc, CROSS_COMPILER, "armv8-a")[1], 2 * normal(53, 140)
    # QEMU logs the instructions that it meets, but may not know their names.
    codes = {"udot": r"6e[89].9[4-7]..", "usdot": r"4e[89].9[c-f]..", "bfmmla": r"6e[45].e[c-f].."}
    ages = {"cortex-a53": set(), "neoverse-n1": {"udot"}, "max": {"usdot", "bfmmla"}}
    for processor, expected in ages.items():
        log = nnc.folder / f"{processor}.log"
        emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", processor]
        command = [*emulator, "-d", "in_asm", "-D", log, program]
        check_results(subprocess.check_output(command, input=x.tobytes()), x, "bfmmla" in expected)
        text = log.read_text()
        assert {name for name, code in codes.items() if re.search(f": +{code} ", text)} == expected


@ON_X86
@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_x86_instructions_assemble_and_this_processor_gets_its_own(nnc, compiler, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.setenv("CC", compiler)
    library, program = link_caller(nnc, compiler, "x86-64-v4,x86-64-v3,x86-64")
    code = subprocess.check_output(["objdump", "-d", library], text=True)
    instructions = ["tdpbusd", "tdpbf16ps", "ldtilecfg", "tilerelease", "vdpbf16ps"]
    for pattern in [*instructions, r"\tvpdpbusd +%zmm", r"\{vex\} vpdpbusd +%ymm"]:
        assert re.search(pattern, code), pattern
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    x = 2 * normal(53, 140)
    for forbidden in "0", "1":
        monkeypatch.setenv("NNC_NO_AMX", forbidden)
        check_results(subprocess.check_output(program, input=x.tobytes()), x, has_bf16)


@ON_X86
def test_only_a_function_with_many_rows_of_narrow_types_asks_for_amx(nnc):
    def tests_in(rows, *flags):
        text = f"(float[{rows}, 64] x) => (y) {{ y = MatMul(x, w) }}"
        path = save(nnc, parse(text, w=normal(64, 64)))
        source = nnc(path, "--target=cpu", "--emit=c", "--cpu=x86-64-v4", *flags).stdout
        return [int(bits, 16) for bits in re.findall(r"nnc_can_use\((0x\w+)\)", source)]

    amx, bf16 = 8, 4
    assert tests_in(64, "--precision=bf16") == [amx | bf16, bf16]
    assert tests_in(12, "--precision=bf16") == [bf16]
    assert tests_in(1, "--precision=bf16") == tests_in(64) == []
