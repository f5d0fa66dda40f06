"""Weights in several files, named by an index."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from helpers import Nnc

SOURCE = "input x: ff(2)\noutput y = x -> dense(2)"
WEIGHT, BIAS, X = np.float32([[1, 2], [3, 4]]), np.float32([5, 6]), np.eye(2, dtype="f4")
INDEX = "parts/model.safetensors.index.json"
WEIGHT_MAP = {"module.y.bias": "b.safetensors", "module.y.weight": "à.safetensors"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    nnc = Nnc(tmp_path_factory.mktemp("shards"))
    folder = nnc.write(INDEX, b"").parent
    save_file({"module.y.weight": WEIGHT.astype("f2")}, folder / "à.safetensors", {"format": "pt"})
    for name in "b", "again":
        save_file({"module.y.bias": BIAS}, folder / f"{name}.safetensors", {"format": "pt"})
    (folder / "cut.safetensors").write_bytes((folder / "b.safetensors").read_bytes()[:-1])
    return nnc.compile(SOURCE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_shards_load(model, encoding):
    index = {"metadata": {"total_size": 16, "more": [{}]}, "weight_map": WEIGHT_MAP}
    model.nnc.write(INDEX, json.dumps(index, indent=2).replace("\n", "\r\n").encode(encoding))
    np.testing.assert_array_equal(model.run({"x": X}, "--weights", INDEX), WEIGHT.T + BIAS)


def test_shards_embed_and_are_prerequisites(model):
    model.nnc.write(INDEX, json.dumps({"weight_map": WEIGHT_MAP}))
    embedded = model.nnc.compile(SOURCE, "--weights", INDEX, "--depfile", "e.d", name="embedded")
    np.testing.assert_array_equal(embedded.run({"x": X}), WEIGHT.T + BIAS)
    assert "parts/b.safetensors:" in (model.nnc.folder / "e.d").read_text()


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("", "it is not valid JSON"),
        ('{"weight_map": {"a": "b', "it is not valid JSON"),
        ({"model_type": "llama"}, "it has no weight_map"),
        ([], "it has no weight_map"),
        ({"weight_map": {}}, "names no files"),
        ({"weight_map": {"a": 1}}, "something other than names of files"),
        ({"weight_map": {"a": "../b.safetensors"}}, "must be in its own folder"),
        ({"weight_map": {"a": "c.safetensors"}}, "cannot read 'parts/c.safetensors': No such file"),
        ({"weight_map": {"a": "cut.safetensors"}}, "'parts/cut.safetensors' is truncated"),
        ({"weight_map": {"a": "model.safetensors.index.json"}}, "is not a safetensors file"),
        ({"weight_map": {"a": "b.safetensors"}}, "missing: y.weight"),
        ({"weight_map": WEIGHT_MAP | {"a": "again.safetensors"}}, "holds module.y.bias twice"),
    ],
)
def test_a_bad_index_or_shard_is_named(model, index, message):
    model.nnc.write(INDEX, index if isinstance(index, str) else json.dumps(index))
    flags = "--weights", INDEX, *model.bind("--input", {"x": X})
    assert message in model.command("run", *flags, status=1).stderr
