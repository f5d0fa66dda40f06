"""nnc fmt, nnc check --json, and the files for editors."""

import json
import random
import re
import shutil
import subprocess

import pytest

from helpers import NNC, ROOT

TIDY = """\
# A header.
model m
const width = 8    # é
const eps   = 1e-5 # another
const head  = "a # b  ,c"

input  x:     rnn(width)
target label: ff(1, dtype = i32)

def cell(x, rate = -0.5) {
    # Its state.
    state h: ff(width) = 0
    h'   = tanh(h - -x * rate ** 2)
    kept = if not (rate < 0) and true then h' else -h'
    return kept
    # The end.
}

def block(x) =
    x -> dense(width)
      # Between the links.
      -> relu

size = concat(
    x -> block,
    x
)
y[b, t, f: 2] = sum(size[b, t, k], over = [k],
                    name = "s")
ignore ["a", "b"]
train mse(y, x)
    with adam()
"""


def fmt(text):
    done = subprocess.run([NNC, "fmt", "-"], input=text.encode(), capture_output=True, check=True)
    return done.stdout.decode()


def disturb(text, seed):
    """Other white space around the code of each line, and within it."""
    chance = random.Random(seed)

    def respace(match):
        return match[1] or chance.choice([" ", "   ", "\t"])

    spaced = re.sub(r'("[^"\n]*"|#.*)| +|^|(?=[(),:\[\]\n])|(?<=[(\[])', respace, text, flags=re.M)
    return "\n\n" + re.sub(r"\n[ \t]*\n", "\n\n\n", spaced)


def test_fmt_gives_one_layout_whatever_the_spacing():
    assert fmt(TIDY) == TIDY
    for seed in range(3):
        assert disturb(TIDY, seed) != TIDY
        assert fmt(disturb(TIDY, seed)) == TIDY
    assert fmt("y=-x[0]->f(a=1,b=2)#c") == "y = -x[0] -> f(a = 1, b = 2) #c\n"
    assert fmt(TIDY.replace("\n", "\r\n")) == TIDY.replace("\n", "\r\n")
    assert fmt("") == ""


def test_fmt_keeps_the_comments_and_the_meaning_of_real_models(nnc):
    originals = [*ROOT.glob("models/*.nn"), *ROOT.glob("frontend/prelude/*.nn")]
    copies = [nnc.write(f"{p.parent.name}/{p.name}", p.read_bytes()) for p in originals]
    nnc("fmt", *copies)
    nnc("fmt", "--check", *copies)
    for original, copy in zip(originals, copies, strict=True):
        assert "".join(copy.read_text().split()) == "".join(original.read_text().split())
    for name in "stem.nn", "peephole.nn", "selective.nn":
        before, after = (
            nnc(folder / "models" / name, "--emit", "ir") for folder in (ROOT, nnc.folder)
        )
        assert before.stdout == after.stdout


def test_fmt_leaves_alone_what_it_must(nnc):
    bad, untidy, tidy = (
        nnc.write("bad.nn", "y=(x\n"),
        nnc.write("a.nn", "y=x"),
        nnc.write("b.nn", "y = x\n"),
    )
    untidy.chmod(0o640)
    inode = tidy.stat().st_ino
    assert nnc.error("fmt", "--check", untidy, tidy).count("is not formatted") == 1
    assert untidy.read_text() == "y=x"
    assert "bad.nn:1:" in nnc.error("fmt", bad, untidy, tidy)
    assert (bad.read_text(), untidy.read_text()) == ("y=(x\n", "y = x\n")
    assert untidy.stat().st_mode & 0o777 == 0o640
    assert tidy.stat().st_ino == inode


# ---- nnc check --json ----


def test_check_gives_its_messages_as_json(nnc):
    nnc.write("m.nn", 'input x: ff(2)\noutput y = x -> dense(1, name = "é") -> rleu\n')
    done = nnc("check", "m.nn", "--json", status=1)
    (error,) = json.loads(done.stdout)["diagnostics"]
    assert done.stderr == ""
    place = [error[key] for key in ["file", "line", "column", "end_line", "end_column"]]
    assert (error["severity"], place) == ("error", ["m.nn", 2, 41, 2, 45])
    assert error["notes"] == [{"severity": "help", "message": "did you mean 'relu'?"}]

    nnc.write("m.nn", "input x: ff(1)\noutput y = x + x -> relu\n")
    report = json.loads(nnc("check", "m.nn", "--json").stdout)
    assert report["valid"] and [d["severity"] for d in report["diagnostics"]] == ["warning"]
    for path in "missing.nn", nnc.write("m.onnx", b"\xff\xfe"), nnc.write("x.nn", b"\xff = 1"):
        report = json.loads(nnc("check", path, "--json", status=1).stdout)
        assert not report["valid"] and report["diagnostics"][0]["severity"] == "error"


# ---- Colours ----

KEYWORDS = re.findall(r"^([a-z]+) +\{ ", (ROOT / "frontend/syntax/scanner.l").read_text(), re.M)
GRAMMAR = ROOT / "editors/textmate/nnc.tmLanguage.json"
SYNTAX = ROOT / "editors/vim/syntax/nnc.vim"


def test_both_editors_have_just_the_keywords_of_the_language():
    patterns = " ".join(rule["match"] for rule in json.loads(GRAMMAR.read_text())["patterns"])
    assert set("|".join(re.findall(r"\(([a-z|]+)\)", patterns)).split("|")) == set(KEYWORDS)
    text = SYNTAX.read_text()
    plain = re.findall(r"^syntax keyword \w+ (.*?)(?: nextgroup.*)?$", text, re.M)
    placed = re.findall(r"\\%\(((?:[a-z]+(?:\\\|)?)+)\\\)", text)
    assert set(re.findall("[a-z]+", " ".join(plain + placed))) == set(KEYWORDS)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("vim"), reason="vim is not installed")
def test_vim_colours_a_model(nnc):
    lines = ["def f(x) = x -> relu # not", "    state h: ff(25)", 'state = size(x, "if")']
    nnc.write("m.nn", "\n".join(lines))
    expected = {
        (1, "def"): "nncStatement",
        (1, "f("): "nncDefinition",
        (1, "relu"): "nncCall",
        (1, "not"): "nncComment",
        (2, "state"): "nncStatement",
        (2, "25"): "nncNumber",
        (3, "state"): "",
        (3, "size"): "nncCall",
        (3, "if"): "nncString",
    }
    places = [(line, lines[line - 1].index(word) + 1) for line, word in expected]
    groups = ", ".join(f"synIDattr(synID({line}, {column}, 1), 'name')" for line, column in places)
    script = f"""
        set runtimepath+={ROOT}/editors/vim
        syntax on
        edit m.nn
        call writefile([{groups}], 'groups')
        quit
    """
    command = ["vim", "-Nes", "-u", "NONE", "-i", "NONE", "-S", nnc.write("test.vim", script)]
    subprocess.run(command, cwd=nnc.folder, stdin=subprocess.DEVNULL, check=True, timeout=60)
    assert (nnc.folder / "groups").read_text().splitlines() == list(expected.values())
