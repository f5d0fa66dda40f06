"""nnc explore: its data, and in the slow tests, the page itself in Chromium."""

import html
import json
import re
import shutil
import subprocess

import pytest
from onnx_graphs import normal, parse, rename, save

from helpers import ARCH, TIMEOUT

HOSTILE = "</script><script>document.title='taken'</script><img src=x> <!-- é &amp;"
BLOCKS = """
    def block(x, filters) {
        wide = x -> conv1d(filters, 3, stride = 2)
        return wide -> relu
    }
"""
MODEL = f"""
    import "blocks.nn"
    input x: rnn(4) # {HOSTILE}
    target t: ff(2)
    first = x -> block(8)
    second = first -> block(16)
    output y = second -> global_avgpool -> dense(2, name = "{HOSTILE}")
    train mse(y, t) with sgd(0.1)
"""


def explore(nnc, *flags):
    nnc.write("blocks.nn", BLOCKS)
    nnc("explore", nnc.write("m.nn", MODEL).name, "--batch", "3", "--time", "15", *flags)
    return (nnc.folder / "m.html").read_text()


def data_of(page):
    return json.loads(re.search(r'<script id="data"[^>]*>([^<]*)</script>', page)[1])


def test_the_page_holds_the_layers_the_plan_and_the_code(nnc, device):
    flags = ["--device", device, "--arch", ARCH]
    page = explore(nnc, *flags)
    data = data_of(page)
    assert "taken'<" not in page and not re.search(r"https?:|<link", page)
    assert [file["path"] for file in data["files"]] == ["m.nn", "blocks.nn"]
    assert data["files"][1]["defs"] == [[1, 4]]
    layer = next(layer for layer in data["layers"] if layer["name"] == "second.wide")
    assert layer["places"] == [[0, 5], [1, 2]]
    assert (layer["shape"], layer["window"]) == ("[3, 3, 16]", "kernel 3, stride 2")
    assert (layer["parameters"], layer["flops"]) == (16 * 8 * 3 + 16, 2 * 3 * 3 * 16 * 8 * 3)

    plan = json.loads(nnc("plan", "m.nn", *flags, "--batch", "3", "--time", "15", "--json").stdout)
    facts = [
        [(k["name"], k["flops"]) for k in each] for each in (data["kernels"], plan["launches"])
    ]
    assert facts[0] == facts[1]
    code = nnc(
        "m.nn",
        "--no-train",
        "--no-stream",
        "--target",
        device,
        "--arch",
        ARCH,
        "--emit",
        "c" if device == "cpu" else "cuda",
    ).stdout
    for kernel in data["kernels"]:
        assert kernel["functions"]
        assert all(data["functions"][name] in code for name in kernel["functions"])

    grouped = next(each for each in data["passes"] if each["name"] == "group")
    shown = [
        data["lines"][n] for section in grouped["sections"] for n in data["texts"][section["text"]]
    ]
    dump = nnc(
        "m.nn", "--no-train", "--no-stream", "--target", device, "--arch", ARCH, "--dump-ir=group"
    ).stdout
    planned = dump[dump.index("\nplan ") :].splitlines()
    assert [line for line in shown if line[0] == " "] == [
        line for line in planned if line[:1] == " "
    ]


def test_a_bad_request_writes_no_page(nnc):
    nnc.write("m.nn", "input x: ff(1)\noutput y = x -> rleu")
    assert "did you mean 'relu'" in nnc.error("explore", "m.nn")
    assert "for the CPU" in nnc.error("explore", "m.nn", "--profile", "--device", "cuda", status=2)
    assert "m.nn" in nnc.error("explore", "m.nn", "-o", "m.nn", status=2)
    assert [path.name for path in nnc.folder.iterdir()] == ["m.nn"]


# ---- In a browser ----

in_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
TOOLS = """
    const all = (query) => [...document.querySelectorAll(query)];
    const texts = (query) => all(query).filter((e) => e.offsetParent).map((e) => e.textContent);
    const click = (query, text) => all(query).find((e) => e.textContent.includes(text)).click();
"""


def browse(nnc, page, script):
    """Opens the page with the script after it, and gives what that returns."""
    harness = f"""<script>
        let answer;
        try {{ answer = (() => {{ {TOOLS} {script} }})(); }}
        catch (error) {{ answer = error.stack; }}
        document.body.replaceChildren(JSON.stringify(answer));
    </script>"""
    path = nnc.write("driven.html", (page + harness).encode())
    # The sandbox does not start for root, as in a container.
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--window-size=1400,900",
    ]
    command = [
        "chromium",
        *flags,
        f"--user-data-dir={nnc.folder}/profile",
        "--dump-dom",
        path.as_uri(),
    ]
    document = subprocess.run(
        command, capture_output=True, text=True, timeout=TIMEOUT, check=True
    ).stdout
    answer = json.loads(html.unescape(re.search(r"<body>(.*)</body>", document, re.DOTALL)[1]))
    assert isinstance(answer, dict), answer
    return answer


@pytest.mark.slow
@in_browser
def test_a_line_leads_to_its_layers_ir_kernels_and_code(nnc):
    script = """
        const seen = {title: document.title, images: all("img").length};
        seen.source = texts("#source .line");
        click("#source .line", "second =");
        seen.lines = texts("#source .chosen");
        seen.layers = texts("#layers .chosen > span:first-child");
        seen.kernels = texts(".kernel");
        click("#tabs button", "IR");
        seen.lowered = texts("#result .line");
        while (!all("option")[state.pass].text.startsWith("fuse")) click("#later", "");
        seen.fused = texts("#result .added");
        click("#tabs button", "Code");
        seen.code = texts("#result .chosen");
        click("#layers .row", "taken");
        click("#tabs button", "IR");
        seen.hostile = [texts("#source .chosen"), texts("#result .line")];
        click("#fold", "");
        seen.folded = texts("#source .line");
        document.dispatchEvent(new KeyboardEvent("keydown", {key: "Escape"}));
        seen.cleared = all(".chosen").length;
        return seen;
    """
    seen = browse(nnc, explore(nnc, "--train", "--profile", "--seconds", "0.01"), script)
    assert (seen["title"], seen["images"], seen["cleared"]) == ("m · nnc explore", 0, 0)
    assert seen["source"][1].endswith(HOSTILE)
    assert [int(line[0]) for line in seen["lines"]] == [5, 1, 2, 3]
    assert [name.strip("▾ ").split()[0] for name in seen["layers"]] == [
        "second",
        "second.wide",
        "second.relu",
    ]
    assert seen["kernels"] and all("second" in k and "µs measured" in k for k in seen["kernels"])
    values = [line.split()[0] for line in seen["lowered"] if " = " in line]
    assert "%second.relu" in values and all(value.startswith("%second.") for value in values)
    assert any("layers second.wide.backward" in line for line in seen["fused"])
    assert "second." in seen["code"][0]
    assert seen["hostile"][0][0].startswith("6") and any(
        "contract" in line for line in seen["hostile"][1]
    )
    assert len(seen["folded"]) == len(seen["source"]) - 3


@pytest.mark.slow
@in_browser
def test_an_onnx_model_has_a_page_without_source(nnc):
    graph = "(float[N, 2, 8] x) => (y) { c = Conv <strides = [2]> (x, w) y = Relu(c) }"
    model = rename(parse(graph, w=normal(4, 2, 3)), {"c": "/stem/Conv<b>"})
    nnc("explore", save(nnc, model), "-o", "page.html")
    script = """
        click("#layers .row", "Conv");
        click("#tabs button", "IR");
        return {source: texts("h2"), rows: texts("#layers .chosen"), ir: texts("#result .line")};
    """
    seen = browse(nnc, (nnc.folder / "page.html").read_text(), script)
    assert seen["source"] == ["Layers"]
    assert seen["rows"] == ["stem/Conv_b_ kernel 3, stride 2 [1, 4, 3]241441"]
    assert len(seen["ir"]) == 3 and "contract" in seen["ir"][1]
