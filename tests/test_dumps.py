"""The forms of --dump-ir, and the names and source lines of values."""

import re

import pytest

from helpers import ROOT

MLP = ROOT / "models/mlp.nn"


def by_pass(text):
    pieces = re.split(r"^# After ([\w-]+).*\n", text, flags=re.MULTILINE)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def lines_of(text):
    """Without indentation, and without the pass that a plan's heading names."""
    lines = [line for line in text.splitlines() if not line.startswith("layers ")]
    return [re.sub(r" after [\w-]+ \{", " {", line.strip()) for line in lines if line]


def test_the_default_dump_is_short_and_has_every_pass(nnc):
    text = nnc(MLP, "--dump-ir", "--target", "cpu,cuda", "--emit", "c", "-o", "sources").stdout
    assert len(text.splitlines()) < 2500
    assert "# After fold-norms: no change\n" in text
    for target in "cpu", "cuda":
        grouped = text.split(f"# After group, for {target}")[1].split("# After")[0]
        assert "tile tile0 <" in grouped
    assert "function run" not in by_pass(text)["differentiate"]


def test_the_diffs_add_up_to_each_whole_dump(nnc):
    flags = [MLP, "--dump-ir", "--target", "cpu", "--dump-form"]
    wholes, diffs = (by_pass(nnc(*flags, form).stdout) for form in ["whole", "diff"])
    assert list(wholes) == list(diffs)
    lines = []
    for name, diff in diffs.items():
        for line in diff.splitlines():
            if line.startswith("+"):
                lines += lines_of(line[1:])
            elif line.startswith("-"):
                lines.remove(lines_of(line[1:])[0])
        assert sorted(lines) == sorted(lines_of(wholes[name])), name


def test_the_changes_are_the_new_lines(nnc):
    flags = [MLP, "--target", "cpu", "--dump-function", "run"]
    assert nnc(*flags, "--dump-ir=simplify", "--dump-form", "changes").stdout.splitlines() == [
        "# After simplify: 1 line added, 2 removed",
        "function run {",
        "    %probs.softmax.shifted = subtract %probs, %probs.softmax.largest : f32[batch, 10]"
        "  # mlp.nn:13",
        "}",
    ]
    whole = nnc(*flags, "--dump-ir=group").stdout
    assert re.findall(r"^(?:function|plan) \w+", whole, re.MULTILINE) == [
        "function run",
        "plan run",
    ]


def test_values_have_their_purpose_and_the_users_line(nnc):
    nnc.write("blocks.nn", "# A library.\ndef block(x) = x -> layernorm\n")
    model = nnc.write(
        "m.nn",
        """
        import "blocks.nn"
        input x: rnn(8)
        h = block(x)
        output y = attend(h, h, h, heads = 2)
        """,
    )
    text = nnc(model, "--target", "cpu", "--dump-ir=expand-attention", "-O0").stdout
    assert re.search(r"%h.variance = .*  # blocks.nn:2\n", text)
    assert re.search(r"%y.attend.scores = .*  # m.nn:4\n", text)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dump-ir --dump-function gradeint", "did you mean 'gradient'"),
        ("--dump-form diff", "--dump-form needs --dump-ir"),
    ],
)
def test_a_mistaken_option_is_named(flags, message, nnc):
    assert message in nnc.error(MLP, "--target", "cpu", *flags.split(), status=2)
