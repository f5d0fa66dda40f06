"""Each file in passes/ holds a model or some IR, and what FileCheck must find in the dump after a
pass. `# PASS:` names the pass, and `# TARGET:` and `# FLAGS:` may say how to compile.
`# UNCHANGED:` marks a sample that the pass must leave alone."""

import re
import subprocess

import numpy as np
import pytest

from helpers import ROOT, without_places

SAMPLES = sorted([*ROOT.glob("tests/passes/*.ir"), *ROOT.glob("tests/passes/*.nn")])
each_sample = pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)


def setting(path, name, default=""):
    found = re.search(rf"^# {name}: (.+)", path.read_text(), re.MULTILINE)
    return found[1] if found else default


def compile_sample(nnc, path, source, *flags):
    """The dump after each pass, by name, and the generated code."""
    target = setting(path, "TARGET", "cpu")
    form, output = ("cuda", "source.cu") if target == "cuda" else ("c", "source.c")
    flags = ["--target", target, "--emit", form, "-o", output, *flags]
    text = nnc(source, "--dump-ir", "--dump-form", "whole", *flags).stdout
    pieces = re.split(r"\n?# After ([\w-]+).*\n", text)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True)), (nnc.folder / output).read_text()


def check(filecheck, path, dump):
    return subprocess.run([filecheck, path], input=dump, text=True, capture_output=True)


@each_sample
def test_pass(path, nnc, filecheck):
    dumps, _ = compile_sample(nnc, path, path, *setting(path, "FLAGS").split())
    name = setting(path, "PASS")
    checked = check(filecheck, path, dumps[name])
    assert checked.returncode == 0, checked.stderr
    compile_sample(nnc, path, nnc.write("dump.ir", dumps[name]))

    # The patterns describe this pass's work, so what it was given does not match them.
    place = list(dumps).index(name)
    if place and not setting(path, "UNCHANGED"):
        assert check(filecheck, path, list(dumps.values())[place - 1]).returncode != 0


def test_every_pass_has_a_sample_and_a_row_in_the_docs(nnc):
    dumps, _ = compile_sample(nnc, SAMPLES[0], SAMPLES[0])
    assert {setting(path, "PASS") for path in SAMPLES} == set(dumps)
    docs = (ROOT / "docs/architecture.md").read_text()
    assert re.findall(r"^\| `([a-z-]+)` \|", docs, re.MULTILINE) == list(dumps)


@pytest.mark.parametrize(
    "name",
    [
        "fold_small_kernels.nn",
        "forget_steps.ir",
        "group_halos.nn",
        "join_update.nn",
        "prevent_overflow.ir",
        "repeat_steps.nn",
        "stream.ir",
    ],
)
def test_the_dump_after_any_pass_on_kernels_holds_all_that_the_rest_need(name, nnc):
    path = ROOT / "tests/passes" / name
    dumps, code = compile_sample(nnc, path, path, *setting(path, "FLAGS").split())
    names = list(dumps)[list(dumps).index("fuse") :]
    for place, after in enumerate(names):
        again, same_code = compile_sample(nnc, path, nnc.write("dump.ir", dumps[after]))
        assert [again[later] for later in names[place:]] == [
            without_places(dumps[later]) for later in names[place:]
        ], after
        assert same_code == code, after


def test_a_library_runs_the_plan_that_it_was_given(nnc):
    """This one's function is a copy, and its plan turns both axes round."""
    model = nnc.compile(ROOT / "tests/passes/choose_locals.ir")
    x = np.arange(24, dtype=np.float32).reshape(6, 4)
    np.testing.assert_array_equal(model.run({"x": x}), x[::-1, ::-1])


COPY = "for i0 < 4 {\n@y[i0] = @x[i0]\n}"


@pytest.mark.parametrize(
    ("after", "body", "message"),
    [
        ("fusing", COPY, "7:24: expected the name of a pass on kernels"),
        ("fuse", "for i0 < 4 {\n@y[i0] = v0\n}", "this value is not defined"),
        ("fuse", "for i0 < 4 {\n@y[i1] = @x[i0]\n}", "unknown size 'i1'"),
        ("fuse", "for i0 < 4 {\n@y[i0, 0] = @x[i0]\n}", "expected ']'"),
        ("fuse", "for i0 < 4 {\n@y[i0] = %other[i0]\n}", "this buffer is not declared"),
        ("fuse", "for i0 < 4 {\n@y[i0] = %own[i0]\n}", "read before it is written"),
        ("fuse", "for i0 < 4 {\n@y[i0] = i32(1)\n}", "another type than its buffer"),
        ("fuse", "for i0 < 4 {\n@x[i0] = f32(1)\n}", "stores to a read-only variable"),
        ("fuse", "for i0 < 4 {\nv0 = add @x[i0], i32(1)\n@y[i0] = v0\n}", "element types differ"),
        ("fuse", "for i0 < 4 {\n}", "stores nothing"),
        ("fuse", "for i0 < 4 at each i0 {\n}", "expected the name of a loop"),
        (
            "fuse",
            "for i0 < 4 {\ncontract k0 < 4 {\ntotal0 = sum of @x[k0]\n}\n@y[i0] = total0\n}",
            "lacks the form that its anchor needs",
        ),
        (
            "fuse",
            "for i0 < 4 {\nreduce k0 < 4 {\nv0 = exp @x[k0]\ntotal0 = sum of v0\n}\n@y[i0] = v0\n}",
            "uses an axis from elsewhere",
        ),
        ("fuse", f"{COPY}\n{COPY}", "cannot share a launch"),
        ("fuse", f"tile tile0 < 1 {{\n{COPY}\n}}", "only a later pass"),
        (
            "share-launches",
            "for i0 < 4 {\n%own[i0] = @x[i0]\n}\nfor i0 < 4 {\n@y[i0] = %own[i0]\n}",
            "reads what another writes in the same launch",
        ),
        ("flatten-indices", COPY, "offsets from flatten-indices on"),
        ("choose-names", "for i0 < 4 {\n@y[at i0] = @x[at i0]\n}", "names from choose-names on"),
    ],
)
def test_a_faulty_plan_is_refused(after, body, message, nnc):
    module = "module m f32\ninput @x: f32[4]\noutput @y: f32[4]\nfunction run {\n@y = @x\n}\n"
    plan = f"plan run for cpu after {after} {{\nbuffer %own: f32[4]\nkernel {{\n{body}\n}}\n}}\n"
    assert message in nnc.error(nnc.write("bad.ir", module + plan), "--emit", "c")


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
