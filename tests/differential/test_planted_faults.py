"""The harness must notice a compiler that is wrong. Each test builds one, with one line changed."""

import contextlib
import json
import shlex
import subprocess

import pytest
from differential.compare import accepts, first_problem
from differential.generate import generate
from differential.reference import Unsuitable

from helpers import BUILD, ROOT

pytestmark = pytest.mark.skipif(not (BUILD / "build.ninja").exists(), reason="this needs Ninja")

FAULTS = {
    "fusion stores a concat's operands on top of each other": (
        "passes/fuse/store.c",
        "for (int i = 0; i < which; i++) {",
        "for (int i = 1; i < which; i++) {",
    ),
    "memory planning forgets a slot's largest buffer": (
        "passes/finish/workspace.c",
        "slot->bytes = size_maximum(slot->bytes, bytes);",
        "slot->bytes = size_minimum(slot->bytes, bytes);",
    ),
    "the gradient of a negation keeps its sign": (
        "ir/gradient/rules.c",
        "return build_unary(builder, OP_NEGATE, g);",
        "return g;",
    ),
}


def build_with_fault(folder, source, right, wrong):
    """Links nnc and the interpreter again, with the changed file in front of the libraries."""
    text = (ROOT / source).read_text()
    assert right in text
    (folder / "faulty.c").write_text(text.replace(right, wrong, 1))
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    words = shlex.split(next(c["command"] for c in commands if c["file"].endswith(source)))
    subprocess.run([*words[: words.index("-o")], "-w", "-c", "faulty.c"], cwd=folder, check=True)
    for program in ("nnc", "tests/reference/reference"):
        steps = subprocess.check_output(["ninja", "-t", "commands", program], cwd=BUILD, text=True)
        link = steps.splitlines()[-1]
        (folder / program).parent.mkdir(parents=True, exist_ok=True)
        assert f" -o {program} " in link
        instead = shlex.join(["-o", str(folder / program), str(folder / "faulty.o")])
        subprocess.run(link.replace(f"-o {program}", instead), shell=True, cwd=BUILD, check=True)


def first_failing_model(nnc):
    for seed in range(40):
        model = generate(seed, lambda model: accepts(nnc, model))
        with contextlib.suppress(Unsuitable):
            if first_problem(nnc, model, ["cpu"]):
                return model
    pytest.fail("the fault went unnoticed")


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_random_models_find_a_planted_fault(fault, nnc, tmp_path, monkeypatch):
    monkeypatch.setenv("NNC_POISON", "1")
    build_with_fault(tmp_path, *FAULTS[fault])
    with monkeypatch.context() as faulty:
        faulty.setattr(nnc, "program", tmp_path / "nnc")
        faulty.setattr("interpreter.BUILD", tmp_path)
        model = first_failing_model(nnc)
    assert first_problem(nnc, model, ["cpu"]) is None
