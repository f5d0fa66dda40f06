"""Help, the version, and what bad usage is told."""

import re

import pytest

from helpers import ROOT

COMMANDS = ["compile", "check", "plan", "run", "train", "bench", "info", "report"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_the_manual_has_every_option(nnc, command):
    text = nnc(command, "--help").stdout
    assert text == nnc("help", command).stdout
    assert "Examples:\n  nnc " in text
    assert command in nnc("--help").stdout
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    options = re.findall(r"^  (-[-\w]+)", text, re.MULTILINE)
    assert options
    assert [option for option in options if f"`{option}" not in manual] == []


def test_version(nnc):
    assert re.match(r"nnc \d+\.\d+\.\d+\n", nnc("--version").stdout)


@pytest.mark.parametrize(
    "line, message",
    [
        ("", "nnc run"),
        ("trian m.nn", "did you mean 'train'"),
        ("m.nn --wieghts w", "did you mean '--weights'"),
        ("run m.nn --epochs 3", "it is an option of train"),
        ("m.nn --emit cdua", "did you mean 'cuda'"),
        ("m.nn --target gpu", "--target does not take 'gpu'"),
        ("m.nn --dump-ir=lowre", "did you mean 'lower'"),
        ("m.nn --dump-ir lower", "write --dump-ir=lower"),
        ("m.nn --skip-pass nothing", "no pass is called 'nothing'"),
        ("m.nn -D width", "-D takes NAME=VALUE"),
        ("m.nn -o", "-o needs a value"),
        ("m.nn -o --strict", "-o needs a value"),
        ("m.nn -O2", "has no option '-O2'"),
        ("m.nn -strict", "did you mean '--strict'"),
        ("train m.nn --member 3", "has no option '--member'"),
        ("m.nn -o m.nn", "would destroy"),
        ("m.nn --strict=1", "takes no value"),
        ("m.nn m.nn", "one argument too many"),
        ("run m.nn a.png", "give data after --input"),
        ("train m.nn pets", "give data after --data"),
        ("check", "a file is missing"),
        ("bench m.nn --batch 0", "--batch takes a whole number from 1"),
        ("bench m.nn --batch 1e3", "--batch takes a whole number from 1"),
        ("bench m.nn --device cuda:x", "--device takes"),
        ("bench m.so -D width=3", "already compiled"),
        ("plan m.nn --size hight=3", "no run-time size called 'hight'"),
        ("train m.nn --data x.npy", "-o FILE is missing"),
        ("train m.nn -o w --split 70/20", "add up to 100"),
        ("train m.nn -o w --lr -1", "--lr takes a number above 0"),
        ("train m.nn -o w --log w", "would overwrite"),
        ("train m.nn -o x.npy --data x=x.npy", "would destroy"),
    ],
)
def test_bad_usage_has_status_2(nnc, line, message):
    model = nnc.write("m.nn", "input x: ff(2)\noutput y = x -> dense(1)\n")
    assert message in nnc.error(*line.split(), status=2)
    assert list(nnc.folder.iterdir()) == [model]


@pytest.mark.parametrize(
    "line",
    [
        "m.nn --emit ir -o m.ir -D width=3 -O0",
        "--emit=ir -om.ir -Dwidth=3 -O0 -- m.nn",
        "-O0 -D other=1 width=3 m.nn --emit ir -o m.ir",
    ],
)
def test_options_have_several_spellings(nnc, line):
    nnc.write("m.nn", "const other = 2\nconst width = 2\ninput x: ff(width)\noutput y = x * other")
    nnc(*line.split())
    assert "[batch, 3]" in (nnc.folder / "m.ir").read_text()
