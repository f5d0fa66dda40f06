"""Each file in passes/ holds some IR, and what FileCheck must find in the dump after a pass."""

import re
import subprocess

import pytest

from helpers import ROOT


def setting(path, name, default=None):
    found = re.search(rf"^# {name}: (\S+)", path.read_text(), re.MULTILINE)
    return found[1] if found else default


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/passes/*.ir")), ids=lambda p: p.stem)
def test_pass(path, nnc, filecheck):
    target = setting(path, "TARGET", "cpu")
    emit = ["--target", target, "--emit", "cuda" if target == "cuda" else "c", "-o", "source"]
    dump = nnc(path, f"--dump-ir={setting(path, 'PASS')}", *emit).stdout
    checked = subprocess.run([filecheck, path], input=dump, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stderr
    nnc(nnc.write("dump.ir", dump), *emit)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y = add @x, @z : f32[4]", "5:20: unknown variable @z"),
        ("%y = add @x, %y : f32[4]", "this value is not defined"),
        ("%y = exp @x : f32[5]", "[4] does not broadcast to [5]"),
        ("%y = add @x, i32(1) : f32[4]", "element types differ"),
        ("%y = view @x[i1] : f32[4]", "an axis that the node lacks"),
        ("%y = view @x[i0 * i0] : f32[4]", "not affine"),
        ("%y = contract @x[i0], @x[i1] over [i0] : f32[4]", "can only be part of an index"),
        ("%y = reshape @x : f32[5]", "differ in size"),
        ("%y = exp @x : f32[4 / 0]", "a divisor must be positive"),
        ("%y = cast @x : f64[4]", "the value has another type"),
    ],
)
def test_faulty_ir_is_refused(line, message, nnc):
    declarations = "module m f32\ninput @x: f32[4]\noutput @y: f32[4]\n"
    path = nnc.write("bad.ir", f"{declarations}function run {{\n    {line}\n    @y = %y\n}}\n")
    assert message in nnc.error(path, "--emit", "ir")


@pytest.mark.parametrize(
    "next_value",
    [
        "view %state[i0, 2] : f32[4, 4]",
        "view %state[i1, i0] : f32[4, 4]",
        "contract %state[i0, i2], %state[i2, i1] over [4] : f32[4, 4]",
    ],
    ids=["one step", "steps on another axis", "one operand sums the steps"],
)
def test_a_cycle_that_mixes_its_steps_is_refused(next_value, nnc):
    path = nnc.write(
        "mixed.ir",
        f"""
        module m f32
        input @x: f32[4, 4]
        output @y: f32[4, 4]
        function run {{
            %state = scan f32(1), %next axis 1 : f32[4, 4]
            %next = {next_value}
            @y = %next
        }}""",
    )
    assert "mixes the steps of a recurrence" in nnc.error(path, "--emit", "c")
