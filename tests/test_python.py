"""The Python package, on both devices."""

import ctypes
import gc
import math
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file

import nnc
from helpers import ARCH, NNC, ROOT, cuda_skip_reason
from nnc import abi

CLASSIFIER = """
    const classes = 2
    input x: ff(4, gradient = true)
    target label: ff(1, dtype = i32)
    output scores = x -> dense(classes)
    train cross_entropy(scores, label, logits = true) with sgd(lr = 0.5)
"""
FILTER = """
    input x: rnn(2)
    output y = x -> conv1d(3, 3, stride = 2, padding = causal)
    output total = y -> global_maxpool
"""
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(5, 4)).astype(np.float32)
LABELS = np.array([0, 2, 1, 1, 0])
WEIGHTS = {"scores.weight": RANDOM.normal(size=(3, 4)), "scores.bias": RANDOM.normal(size=3)}
SCORES = X @ WEIGHTS["scores.weight"].T + WEIGHTS["scores.bias"]
CLOSE = {"rtol": 1e-5, "atol": 1e-6}


@pytest.fixture(autouse=True, scope="module")
def compiler():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNC_COMPILER", str(NNC))
        patch.delenv("CFLAGS", raising=False)  # Python cannot load a sanitized library
        yield


@pytest.fixture(scope="module")
def library(tmp_path_factory, compiler):
    source = tmp_path_factory.mktemp("python") / "classifier.nn"
    source.write_text(CLASSIFIER)
    flags = ["--target", "cpu"] if cuda_skip_reason() else ["--arch", ARCH]
    return nnc.build(source, source.with_suffix(".so"), constants={"classes": 3}, flags=flags)


def load(library, device):
    model = nnc.load(library, device=device)
    model.load_state_dict(WEIGHTS)
    return model


@pytest.fixture
def model(library, device, request):
    if device == "cuda":
        request.getfixturevalue("driver")
    return load(library, device)


@pytest.fixture
def on_cpu(library):
    return load(library, "cpu")


@pytest.fixture
def on_gpu(library, driver):
    return load(library, "cuda")


@pytest.fixture(scope="module")
def sequence_model(compiler):
    return nnc.compile_text(FILTER, device="cpu", threads=1)


def test_the_structs_match_the_header(tmp_path):
    lines = ['#include "runtime/descriptor.h"']
    for struct in [abi.Options, abi.Axis, abi.Tensor, abi.Variable, abi.Entry, abi.Descriptor]:
        name = f"nnc_{struct.__name__.lower()}"
        facts = [f"sizeof({name}) == {ctypes.sizeof(struct)}"]
        facts += [
            f"offsetof({name}, {f}) == {getattr(struct, f).offset}" for f, _ in struct._fields_
        ]
        lines += [f"_Static_assert({fact});" for fact in facts]
    lines += [f"_Static_assert(NNC_ENTRY_{kind.name} == {kind.value});" for kind in abi.EntryKind]
    lines += [f"_Static_assert(NNC_ROLE_{r.upper()} == {n});" for n, r in enumerate(abi.ROLES)]
    (tmp_path / "facts.c").write_text("\n".join(lines))
    subprocess.run(["cc", "-fsyntax-only", f"-I{ROOT}", tmp_path / "facts.c"], check=True)


def test_the_manuals_example_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    example = (ROOT / "docs/python.md").read_text().split("```python")[1].split("```")[0]
    exec(example.replace('""")', '""", device="cpu")'), names)  # the simulated GPU is slow
    assert names["history"][-1].loss < 0.02 * names["t"].var()


# ---- Running and training ----


def test_running(model, device):
    assert (model.name, model.device) == ("classifier", device)
    assert model.tensors["scores"].shape == ("batch", 3)
    for x in [X, X.astype(np.float64), np.asfortranarray(X), X.tolist()]:
        np.testing.assert_allclose(model(x), SCORES, **CLOSE)
    np.testing.assert_allclose(model.run(x=X[:2])["scores"], SCORES[:2], **CLOSE)
    assert model(X[:0]).shape == (0, 3)
    scores = np.zeros((5, 3), np.float32)
    assert model(X, scores=scores) is scores
    np.testing.assert_allclose(scores, SCORES, **CLOSE)


def test_training_follows_the_gradient(model):
    probabilities = np.exp(SCORES) / np.exp(SCORES).sum(axis=1, keepdims=True)
    loss = -np.log(probabilities[range(5), LABELS]).mean()
    slope = (probabilities - np.eye(3)[LABELS]) / 5

    assert model.evaluate(X, LABELS) == pytest.approx(loss, rel=1e-5)
    found, gradients = model.gradient(X, label=LABELS)
    assert found == pytest.approx(loss, rel=1e-5)
    np.testing.assert_allclose(gradients["x.gradient"], slope @ WEIGHTS["scores.weight"], **CLOSE)
    model.set_learning_rate(0.25)
    model.update()
    expected = WEIGHTS["scores.weight"] - 0.25 * slope.T @ X
    np.testing.assert_allclose(model.get("scores.weight"), expected, **CLOSE)
    assert model.train_step(X, LABELS) < loss
    assert model.get("training.step") == 2
    assert model.evaluate(X, LABELS) > model.train_steps(3, X, LABELS)
    assert model.get("training.step") == 5


def test_files(on_cpu, library, tmp_path):
    on_cpu.train_step(X, LABELS)
    on_cpu.set_metadata("classes", "a,b,ç")
    on_cpu.save(tmp_path / "weights")
    on_cpu.save_checkpoint(tmp_path / "checkpoint")
    np.testing.assert_equal(load_file(tmp_path / "weights"), on_cpu.state_dict())

    other = nnc.load(library, weights=tmp_path / "weights", device="cpu")
    assert other.is_trained and not nnc.load(library, device="cpu").is_trained
    assert (other.get_metadata("classes"), other.get_metadata("none")) == ("a,b,ç", None)
    other.load_checkpoint(tmp_path / "checkpoint")
    assert other.get("training.step") == 1
    assert other.train_step(X, LABELS) == on_cpu.train_step(X, LABELS)


def test_a_state_dict_is_taken_whole_or_not_at_all(on_cpu):
    with pytest.raises(nnc.ArgumentError) as raised:
        on_cpu.load_state_dict({"scores.weight": np.zeros((4, 3)), "other": 1})
    for problem in ["[4, 3], not [3, 4]", "scores.bias is missing", "other is unexpected"]:
        assert problem in str(raised.value)
    with pytest.raises(nnc.ArgumentError):
        on_cpu.load_state_dict({"scores.weight": np.zeros((3, 4)), "scores.bias": np.zeros(2)})
    np.testing.assert_allclose(on_cpu(X), SCORES, **CLOSE)

    on_cpu.load_state_dict(WEIGHTS | {"norm.num_batches_tracked": 7})
    on_cpu.load_state_dict({"scores.weight": np.zeros((3, 4)), "other": 1}, strict=False)
    on_cpu.set("scores.bias", [1, 2, 3])
    assert on_cpu(X[:1]).tolist() == [[1, 2, 3]]


def test_an_ensemble_that_standardizes():
    source = """
        ensemble 3
        input x: ff(4, shared = true)
        target t: ff(1, shared = true)
        output y = x -> standardize -> dense(1)
        train mse(y, t) with sgd(lr = 0.1)
    """
    model = nnc.compile_text(source, device="cpu", flags=["-O0"])
    model.load_state_dict({name: model.get(name) for name in ["y.weight", "y.bias"]})
    with pytest.raises(nnc.StateError, match="fit"):
        model(X)
    model.fit(X)
    assert model.is_fitted
    np.testing.assert_allclose(model.get("x.mean")[2], X.mean(axis=0), **CLOSE)
    losses = ((model(X)[..., 0] - LABELS) ** 2).mean(axis=1)
    np.testing.assert_allclose(model.train_step(X, LABELS), losses, **CLOSE)


def test_streaming(sequence_model):
    x = RANDOM.normal(size=(2, 9, 2))
    whole, total = sequence_model(x)
    sequence_model.reset(batch=2, time=4)
    chunks = [sequence_model.stream(x[:, t : t + 1])[0] for t in range(5)]
    assert [chunk.shape[1] for chunk in chunks] == [1, 0, 1, 0, 1]
    state = sequence_model.get_state()
    sequence_model.stream(x[:, :3])
    sequence_model.set_state(state)
    last, streamed_total = sequence_model.stream(x[:, 5:])
    np.testing.assert_allclose(np.concatenate([*chunks, last], axis=1), whole, **CLOSE)
    np.testing.assert_allclose(streamed_total, total, **CLOSE)
    with pytest.raises(nnc.SizeError, match="batch is 1, but was 2"):
        sequence_model.stream(x[:1])


# ---- Other libraries' arrays ----


class Packed:
    """Speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class PackedOfOld(Packed):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream: array.__dlpack__()


class PackedOnGpu:
    """Has NumPy fill in a capsule for device memory, which it never reads."""

    def __init__(self, array):
        self.__array_interface__, self.array = array.__cuda_array_interface__, array

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream, max_version):
        self.stream = stream
        return np.asarray(self).__dlpack__(max_version=max_version)


class OnGpu:
    def __init__(self, array, **changes):
        self.__cuda_array_interface__, self.array = array.__cuda_array_interface__ | changes, array


def upload(model, array):
    instance = model._open
    copy = nnc.DeviceArray(instance, array.shape, array.dtype)
    address = copy.__cuda_array_interface__["data"][0]
    instance.do(instance.api.copy, address, array.ctypes.data, array.nbytes)
    return copy


@pytest.mark.parametrize("wrap", [Packed, PackedOfOld])
def test_dlpack_on_the_host(on_cpu, wrap):
    scores = np.zeros((5, 3), np.float32)
    on_cpu(wrap(X[::-1]), scores=wrap(scores))
    np.testing.assert_allclose(scores[::-1], SCORES, **CLOSE)
    released = weakref.ref(scores)
    del scores
    assert released() is None


def test_inputs_are_not_copied(on_cpu):
    """The library sees the overlap only if it gets the caller's own memory."""
    memory = np.zeros(20, np.float32)
    for wrap in [np.asarray, Packed]:
        with pytest.raises(nnc.ArgumentError, match="overlap in memory"):
            on_cpu(wrap(memory.reshape(5, 4)), scores=memory[:15].reshape(5, 3))


@pytest.mark.parametrize("wrap", [OnGpu, PackedOnGpu])
def test_arrays_on_the_gpu(on_gpu, wrap):
    x = upload(on_gpu, X)
    scores = on_gpu(wrap(x))
    np.testing.assert_allclose(scores.numpy(), SCORES, **CLOSE)
    on_gpu.set("scores.bias", wrap(upload(on_gpu, np.float32(WEIGHTS["scores.bias"] + 1))))
    on_gpu(X, scores=wrap(scores))
    with pytest.raises(nnc.ArgumentError, match="overlap in memory"):
        on_gpu(wrap(x), scores=OnGpu(x, shape=(5, 3)))
    with pytest.raises(nnc.DataError, match="sample 1"):
        on_gpu.evaluate(wrap(x), wrap(upload(on_gpu, np.int32([0, 3, 0, 0, 0]))))
    on_gpu.close()
    gc.collect()
    np.testing.assert_allclose(scores.numpy(), SCORES + 1, **CLOSE)


def test_bad_sequences_are_named_from_host_and_gpu_memory(driver):
    text = """
        input tokens: rnn(1, dtype = i32)
        input lengths: ff(1, dtype = i32)
        output y = mask(tokens, lengths) -> embedding(5, 4) -> conv1d(2, 3) -> last_step
    """
    on_cpu, on_gpu = (nnc.compile_text(text, device=device) for device in ("cpu", "cuda"))
    calls = [on_cpu, on_gpu, lambda *arrays: on_gpu(*(upload(on_gpu, a) for a in arrays)).numpy()]
    for token, length, steps, message in [
        (5, 4, 4, "sample 1.*token|token.*sample 1"),
        (-(2**31), 4, 4, "sample 1.*token|token.*sample 1"),
        (0, 0, 4, "sample 1"),
        (0, 2**30, 4, "sample 1"),
        (0, 2, 4, "sample 1 is too short for y"),
        (0, 2, 2, "y.* at least 3 steps"),
    ]:
        tokens = np.zeros((3, steps, 1), np.int32)
        tokens[1, 0] = token
        for call in calls:
            with pytest.raises(nnc.Error, match=message):
                call(tokens, np.int32([[steps], [length], [steps]]))


@pytest.mark.parametrize("optimizer", ["adam()", "scg()"])
def test_a_member_learns_nothing_from_bad_labels_on_the_gpu(driver, optimizer):
    text = f"""
        ensemble 2
        input x: ff(4, shared = true)
        target label: ff(1, dtype = i32)
        output scores = x -> dense(3)
        train cross_entropy(scores, label, logits = true) with {optimizer}
    """
    model = nnc.compile_text(text, device="cuda")
    split = [np.zeros((2, 5), np.int32)] * (optimizer == "scg()")
    before = model.get("scores.weight")
    with pytest.raises(nnc.DataError, match="sample 1 of member 1"):
        model.train_steps(4, X, upload(model, np.int32([LABELS, 2 * LABELS])), *split)
    assert (model.get("scores.weight") != before).any(axis=(1, 2)).tolist() == [True, False]


def test_the_producers_stream_comes_first(on_gpu, driver):
    x, source = upload(on_gpu, np.zeros_like(X)), upload(on_gpu, X)
    to, start = (ctypes.c_void_p(a.__cuda_array_interface__["data"][0]) for a in (x, source))
    context, stream, non_blocking = ctypes.c_void_p(), ctypes.c_void_p(), 1
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuStreamCreate(ctypes.byref(stream), non_blocking) == 0
    assert driver.cuMemcpyDtoDAsync_v2(to, start, ctypes.c_size_t(X.nbytes), stream) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0  # the caller need not have one
    np.testing.assert_allclose(on_gpu(OnGpu(x, stream=stream.value)).numpy(), SCORES, **CLOSE)
    current = ctypes.c_void_p(1)
    assert driver.cuCtxGetCurrent(ctypes.byref(current)) == 0 and current.value is None
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuStreamDestroy_v2(stream) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    assert driver.cuDevicePrimaryCtxRelease_v2(0) == 0

    packed = PackedOnGpu(x)
    on_gpu(packed)
    assert packed.stream == 1  # DLPack's name for the default stream


def test_gpu_arrays_are_never_converted(on_gpu, on_cpu):
    x = upload(on_gpu, X)
    for model, array, message in [
        (on_gpu, OnGpu(x, typestr="<i4"), "takes float32 on the GPU"),
        (on_gpu, OnGpu(x, strides=(4, 20)), "must be contiguous"),
        (on_cpu, x, "the model is on the CPU"),
    ]:
        with pytest.raises(nnc.ArgumentError, match=message):
            model(array)


# ---- Threads ----


def test_a_call_releases_the_gil(on_cpu):
    """Only while the call runs can another thread find its output half written."""
    x, scores = np.zeros((1 << 20, 4), np.float32), np.empty((1 << 20, 3), np.float32)
    samples = scores[:: 1 << 14, 0]
    with ThreadPoolExecutor(1) as pool:
        for _ in range(500):
            samples[:] = np.nan
            call = pool.submit(on_cpu, x, scores=scores)
            while not call.done():
                if 0 < sum(map(math.isnan, samples.tolist())) < len(samples):
                    return
    pytest.fail("no Python ran during a call")


def test_threads_may_share_a_model(on_cpu):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: on_cpu(X[: i % 5 + 1]), range(200)))
    for scores in results:
        np.testing.assert_allclose(scores, SCORES[: len(scores)], **CLOSE)
    assert [len(scores) for scores in results] == [1, 2, 3, 4, 5] * 40


# ---- Errors ----


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m(), nnc.ArgumentError, "x is missing; run takes x"),
        (lambda m: m(X, X), nnc.ArgumentError, "too many"),
        (lambda m: m(X, x=X), nnc.ArgumentError, "given twice"),
        (lambda m: m(y=X), nnc.ArgumentError, "'y' is unknown"),
        (lambda m: m(X.T), nnc.SizeError, r"\[4, 5\], but the model takes \[batch, 4\]"),
        (lambda m: m(X[0]), nnc.SizeError, r"shape \[4\]"),
        (lambda m: m(X * 1j), nnc.ArgumentError, "not complex64"),
        (lambda m: m(np.ma.masked_less(X, 0)), nnc.ArgumentError, "masked"),
        (lambda m: m(np.full((1, 4), 1e300)), nnc.DataError, r"holds 1e\+300"),
        (lambda m: m(X, scores=np.zeros((5, 3))), nnc.ArgumentError, "array of float32"),
        (lambda m: m(X, scores=np.zeros((4, 3), "f4")), nnc.SizeError, r"here \[5, 3\]"),
        (lambda m: m.train_step(X, LABELS[:4]), nnc.SizeError, r"here \[5, 1\]"),
        (lambda m: m.train_step(X, LABELS + 0.5), nnc.ArgumentError, "takes int32"),
        (lambda m: m.train_step(X, LABELS + 2**32), nnc.DataError, "int32 cannot"),
        (lambda m: m.train_step(X, LABELS + 1), nnc.DataError, "sample 1 of label"),
        (lambda m: m.train_step(X * np.nan, LABELS), nnc.DivergedError, "step 1"),
        (lambda m: m.stream(X), nnc.StateError, "cannot stream"),
        (lambda m: m.get("nothing"), nnc.ArgumentError, "no variable 'nothing'"),
        (lambda m: m.set("scores.bias", [1]), nnc.SizeError, r"\[1\], not \[3\]"),
        (lambda m: m.load("absent"), nnc.FileError, "absent"),
    ],
)
def test_a_bad_call_changes_nothing(on_cpu, call, error, message):
    on_cpu(X)
    with pytest.raises(error, match=message):
        call(on_cpu)
    np.testing.assert_allclose(on_cpu(X), SCORES, **CLOSE)


def test_a_closed_model_says_so(on_cpu):
    with on_cpu:
        on_cpu(X)
    with pytest.raises(nnc.StateError, match="closed"):
        on_cpu(X)


def test_the_compilers_messages_arrive():
    with pytest.raises(nnc.CompileError, match=r"(?s)model.nn:2.*dence.*dense"):
        nnc.compile_text("input x: ff(2)\noutput y = x -> dence(1)")
    with pytest.warns(nnc.CompileWarning, match="softmax"):
        nnc.compile_text("input x: ff(1)\noutput y = x -> softmax", device="cpu")


def test_what_is_not_a_whole_library_is_refused(library, tmp_path):
    (tmp_path / "half.so").write_bytes(library.read_bytes()[:5000])
    for path in [tmp_path / "half.so", tmp_path / "absent.so", library.with_suffix(".nn")]:
        with pytest.raises(nnc.FileError, match="cannot load"):
            nnc.load(path)


def test_a_library_that_was_compiled_again_is_loaded_again(tmp_path):
    source = tmp_path / "scale.nn"
    source.write_text("const by = 1\ninput x: ff(1)\noutput y = x * by")
    models = []
    for by in [2, 3]:
        nnc.build(source, tmp_path / "scale.so", constants={"by": by}, flags=["--target=cpu"])
        models.append(nnc.load(tmp_path / "scale.so", device="cpu"))
    assert [model([[1]]).item() for model in models] == [2, 3]
