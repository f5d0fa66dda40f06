"""Pictures as data: how each kind of file is read, folders of classes and of pairs, and writing."""

import json
import re
import struct
import subprocess
import sys

import numpy as np
import pytest
from media import exif, png, read_png, write_classes
from safetensors import safe_open

from helpers import NNC, Model, Nnc

RANDOM = np.random.default_rng(0)
PHOTO = RANDOM.integers(0, 256, (4, 6, 3))
SOURCES = {
    "colour": "input x: cnn(3)\noutput y = x * 1",
    "grey": "input x: cnn(1, 4, 6)\noutput y = x * 1",
    "last": "input x: cnn(4, 4, 6, layout = channels_last)\noutput y = x * 1",
    "flat": "input x: ff(24)\noutput y = x * 1",
    "pets": """
        input x: cnn(1, 8, 8)
        target label: ff(1, dtype = i32)
        output probs = (x - 0.3) -> global_avgpool -> dense(2) -> softmax
        train cross_entropy(probs, label) with adam(lr = 0.3)
    """,
    "binary": """
        input image: cnn(1, 4, 4)
        target mask: cnn(1, 4, 4)
        output probs = (image - 0.5) -> conv2d(1, 1) -> sigmoid
        metric area = mean(mask)
        metric blur = mean(mask * (1 - mask))
        metric overlap = mean(mask * image)
        train binary_cross_entropy(probs, mask) with adam(lr = 0.5)
    """,
    "labels": """
        input image: cnn(1, 4, 4)
        target mask: cnn(1, 4, 4, dtype = i32)
        output probs = (image - 0.5) -> conv2d(3, 1) -> softmax
        train cross_entropy(probs, mask) with adam(lr = 0.5)
    """,
}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    return Nnc(tmp_path_factory.mktemp("libraries"))


@pytest.fixture
def model(nnc, libraries):
    """model(name) is one of SOURCES, compiled once."""

    def get(name):
        library = libraries.folder / f"{name}.so"
        if not library.exists():
            libraries.compile(SOURCES[name], "-O0", name=name)
        return Model(nnc, library, "cpu")

    return get


def seen(model, *inputs):
    """What a model that copies its input is given."""
    model.command("run", "--input", *inputs, "--output", "y.npy")
    return np.load(model.nnc.folder / "y.npy")


def metadata(path, key):
    with safe_open(path, "np") as weights:
        return json.loads(weights.metadata()[key])


# ---- One picture ----


def test_every_kind_of_png_gives_the_same_colours(nnc, model):
    colours, places = np.unique(PHOTO.reshape(-1, 3), axis=0, return_inverse=True)
    nnc.write("in/a.png", png(PHOTO))
    nnc.write("in/b.PNG", png(np.dstack([PHOTO, RANDOM.integers(0, 256, (4, 6))])))
    nnc.write("in/c.png", png(np.uint16(PHOTO * 257)))
    nnc.write("in/deeper/d.png", png(places.reshape(4, 6), palette=colours))
    nnc.write("in/e.JPG", png(PHOTO))  # as the web has them
    for stray in ".DS_Store", "._a.png", "Thumbs.db", "__MACOSX/a.png", ".checkpoints/a.png":
        nnc.write(f"in/{stray}", b"junk")
    (nnc.folder / "in/loop").symlink_to(".")
    expected = np.float32(PHOTO.transpose(2, 0, 1) / 255)
    assert np.array_equal(seen(model("colour"), "in"), [expected] * 5)


def test_grey_and_colour_convert_both_ways(nnc, model):
    grey, fine = PHOTO[..., 0], np.uint16(RANDOM.integers(0, 65536, (4, 6)))
    files = [grey, np.dstack([grey, PHOTO[..., 1]]), fine, grey > 127, PHOTO]
    for name, pixels in zip("abcde", files, strict=True):
        nnc.write(f"in/{name}.png", png(pixels))
    luma = PHOTO @ [0.299, 0.587, 0.114]
    expected = np.array([grey / 255, grey / 255, fine / 65535, grey > 127, luma / 255])
    assert np.allclose(seen(model("grey"), "in")[:, 0], expected, atol=1e-7)
    assert np.allclose(seen(model("flat"), "in"), expected.reshape(5, 24), atol=1e-7)
    assert np.allclose(seen(model("colour"), "in/a.png")[0], grey / 255)
    with_alpha = np.array([grey, grey, grey, PHOTO[..., 1]])
    assert np.allclose(seen(model("last"), "in/b.png", "--white", "255")[0], with_alpha)


def test_a_drawing_in_transparency_alone_is_not_lost(nnc, model):
    cover = PHOTO[..., 0]
    nnc.write("in/black.png", png(np.dstack([0 * PHOTO, cover])))
    nnc.write("in/white.png", png(np.dstack([0 * cover + 255, cover])))
    assert np.allclose(seen(model("grey"), "in")[:, 0] * 255, [255 - cover, cover])


def test_each_orientation_is_turned_upright(nnc, model):
    turned = PHOTO.transpose(1, 0, 2)
    stored = [PHOTO, PHOTO[:, ::-1], PHOTO[::-1, ::-1], PHOTO[::-1]]
    stored += [turned, np.rot90(PHOTO), turned[::-1, ::-1], np.rot90(PHOTO, -1)]
    for orientation, pixels in enumerate(stored, 1):
        nnc.write(f"in/{orientation}.png", png(pixels, orientation=orientation))
    assert np.allclose(seen(model("colour"), "in") * 255, PHOTO.transpose(2, 0, 1), atol=1e-4)


def test_jpeg_is_written_and_read_with_its_rotation(nnc, model):
    y, x = np.mgrid[:16, :24]
    smooth = np.array([8 * x, 12 * y, 200 - 4 * x]) / 255
    nnc.write("x.npy", smooth[None])
    model("colour").command("run", "--input", "x.npy", "--output", "a.jpg")
    file = (nnc.folder / "a.jpg").read_bytes()
    segment = b"Exif\0\0" + exif(6)
    nnc.write(
        "b.JPEG", file[:2] + b"\xff\xe1" + struct.pack(">H", len(segment) + 2) + segment + file[2:]
    )
    upright = seen(model("colour"), "a.jpg")[0]
    assert file[:2] == b"\xff\xd8" and np.abs(upright - smooth).max() < 0.02
    assert np.array_equal(seen(model("colour"), "b.JPEG")[0], np.rot90(upright, -1, (1, 2)))
    nnc.write("cut.jpg", file[:-40])
    assert "cut.jpg: the picture is damaged" in nnc.error(
        "run", model("colour").library, "--input", "cut.jpg"
    )


def triangle(old, new):
    centres = (np.arange(new) + 0.5) * old / new
    weights = 1 - np.abs(np.arange(old) + 0.5 - centres[:, None]) / max(old / new, 1)
    return weights.clip(0) / weights.clip(0).sum(1, keepdims=True)


def test_pictures_are_resized_with_every_pixel_counted(nnc, model):
    pictures = [RANDOM.integers(0, 256, size) for size in [(31, 17), (3, 2), (4, 60), (1, 1)]]
    for number, picture in enumerate(pictures):
        nnc.write(f"in/{number}.png", png(picture))
    expected = [triangle(len(p), 4) @ p @ triangle(p.shape[1], 6).T / 255 for p in pictures]
    assert np.allclose(seen(model("grey"), "in")[:, 0], expected, atol=1e-6)
    assert np.allclose(seen(model("colour"), "in", "--size", "height=4,width=6")[:, 1], expected)
    message = nnc.error("run", model("colour").library, "--input", "in")
    assert "in/0.png is 17 × 31 and in/1.png is 2 × 3" in message and "--size" in message
    message = nnc.error(
        "run", model("grey").library, "--input", "in", "--size", "width=3", status=2
    )
    assert "--size has no effect" in message


# ---- Classes ----


def test_a_folder_trains_as_its_arrays_do(nnc, device):
    pets = nnc.compile(SOURCES["pets"], "-O0", device=device)
    pictures, labels = write_classes(nnc, "pets", count=11)
    flags = "--epochs", "3", "--batch", "4", "--split", "80/20"
    shown = pets.command("train", "--data", "pets", *flags, "-o", "files.safetensors").stdout
    assert "x: 22 pictures, as 8 × 8 grey from 0 to 1\nlabel: 2 classes (cat, dog)\n" in shown
    arrays = pets.train({"x": pictures / 255, "label": labels}, *flags)
    with safe_open(arrays, "np") as one, safe_open(nnc.folder / "files.safetensors", "np") as other:
        assert one.get_tensor("training.step") > 0
        assert np.array_equal(one.get_tensor("probs.weight"), other.get_tensor("probs.weight"))


def test_the_weights_remember_the_classes_and_the_preparation(nnc, model):
    pets = model("pets")
    write_classes(nnc, "train", ["=cat", "chien, grand"])
    write_classes(nnc, "new", ["a", "b"], count=20, size=(30, 20), seed=1)
    pets.command(
        "train", "--data", "train/", "--white", "2", "--epochs", "30", "-o", "w.safetensors"
    )
    assert metadata(nnc.folder / "w.safetensors", "classes") == {"label": ["=cat", "chien, grand"]}
    remembered = {"medium": "pictures", "channels": 1, "height": 8, "width": 8, "white": 2}
    assert metadata(nnc.folder / "w.safetensors", "preparation") == {"x": remembered}

    run = "run", "--weights", "w.safetensors", "--classes", "--input"
    done = pets.command(*run, "new")
    lines = [line.rpartition(",")[0] for line in done.stdout.splitlines()]
    assert lines[:21] == ["file,class"] + [f"new/a/{n:03}.png,'=cat" for n in range(20)]
    assert lines[21:] == [f'new/b/{n:03}.png,"chien, grand"' for n in range(20, 40)]
    assert done.stderr == ""
    pets.command(*run, "new/b/020.png", "new/a/000.png", "--output", "classes.npy")
    assert np.load(nnc.folder / "classes.npy").tolist() == [[1], [0]]
    message = pets.command(
        "evaluate", "--weights", "w.safetensors", "--data", "new", status=1
    ).stderr
    assert "new: the weights know no class called 'a'" in message


def test_weights_from_arrays_take_a_folder_and_say_what_they_assume(nnc, model):
    pets = model("pets")
    pictures, labels = write_classes(nnc, "pets", ["9", "10"])
    weights = pets.train({"x": pictures / 255, "label": labels}, "--epochs", "30")
    evaluate = "evaluate", "--weights", weights, "--data", "pets", "--json"
    assert "taken to run from 0 to 1" in pets.command(*evaluate).stderr
    done = pets.command(*evaluate, "--white", "1")
    confusion = json.loads(done.stdout)["confusion"]
    assert (confusion["classes"], confusion["counts"]) == (["9", "10"], [[6, 0], [0, 6]])
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("path", "contents", "expected"),
    [
        (
            "dog/cut.png",
            png(PHOTO)[:-20],
            "pets/dog/cut.png: the picture is damaged (the file is cut",
        ),
        (
            "dog/bit.png",
            png(PHOTO)[:50] + b"?" + png(PHOTO)[51:],
            "bit.png: the picture is damaged",
        ),
        ("dog/page.jpg", b"<html>", "pets/dog/page.jpg: it is neither a PNG nor a JPEG"),
        ("dog/none.png", b"", "pets/dog/none.png: it is empty"),
        (
            "dog/huge.png",
            png(PHOTO, size=(60000, 60000)),
            "huge.png: the picture is too large: 60000",
        ),
        ("bird/.DS_Store", b"", "the class pets/bird is empty"),
        ("bird/a.png", png(PHOTO), "pets names 3 classes, but the model has 2: bird, cat, dog"),
        ("loose.png", png(PHOTO), "pets/loose.png has no class"),
        ("\udcff/a.png", png(PHOTO), "is not UTF-8"),
    ],
    ids=range(9),
)
def test_a_faulty_folder_is_named_before_training(nnc, model, path, contents, expected):
    write_classes(nnc, "pets")
    nnc.write(f"pets/{path}", contents)
    done = model("pets").command("train", "--data", "pets", "-o", "w.safetensors", status=1)
    assert expected in done.stderr
    assert done.stdout == "" and not (nnc.folder / "w.safetensors").exists()


def test_a_misspelt_folder_is_named(nnc, model):
    for argument in "pest", "x=pest":
        message = nnc.error("evaluate", model("pets").library, "--data", argument)
        assert "there is no file or folder 'pest'" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "head"),
    [
        (1, "sigmoid\ntrain binary_cross_entropy(y, t)"),
        (1, "add(0)\ntrain binary_cross_entropy(y, t, logits = true)"),
        (2, "softmax\ntrain cross_entropy(y, t)"),
    ],
    ids=["probability", "logit", "distribution"],
)
def test_subfolders_give_a_target_that_is_no_label(nnc, classes, head):
    ports = f"input x: cnn(1, 8, 8)\ntarget t: ff({classes})"
    body = f"output y = (x - 0.3) -> global_avgpool -> dense({classes}) -> {head} with adam(0.3)"
    write_classes(nnc, "pets", count=5)
    flags = "--epochs", "30", "--log", "log.jsonl", "-o", "w.safetensors"
    nnc("train", nnc.write("m.nn", f"{ports}\n{body}"), "-O0", "--data", "pets", *flags)
    confusion = json.loads((nnc.folder / "log.jsonl").read_text().splitlines()[-1])["confusion"]
    assert (confusion["classes"], confusion["counts"]) == (["cat", "dog"], [[5, 0], [0, 5]])


def test_the_parts_of_a_data_set_are_not_learnt_as_its_classes(nnc, model):
    train = "train", "--epochs", "1", "-o", "w.safetensors", "--data"
    for part in "Train", "val":
        write_classes(nnc, f"pets/{part}")
    message = model("pets").command(*train, "pets", status=1).stderr
    assert "not its classes" in message and "such as pets/Train" in message
    write_classes(nnc, "words", names=("test", "train"))
    assert "2 classes (test, train)" in model("pets").command(*train, "words").stdout


def test_what_is_left_out_or_guessed_is_said(nnc, model):
    _, labels = write_classes(nnc, "pets")
    nnc.write("pets/cat/scan.TIF", b"II*")
    nnc.write("y.npy", labels)
    train = "train", "--epochs", "1", "-o", "w.safetensors", "--data", "x=pets", "label=y.npy"
    message = model("pets").command(*train).stderr
    assert "1 file is left out, such as cat/scan.TIF" in message
    assert "in the order of their names: cat/000.png, cat/001.png" in message
    for old, new in [("000", "9"), ("001", "10")]:
        (nnc.folder / f"pets/cat/{old}.png").rename(nnc.folder / f"pets/cat/{new}.png")
    message = model("pets").command(*train, status=1).stderr
    assert "cat/10.png could come before or after cat/9.png" in message


@pytest.mark.slow
def test_memory_does_not_grow_with_the_folder(nnc):
    library = nnc.compile(SOURCES["pets"].replace("1, 8, 8", "3, 128, 128"), "-O0").library
    script = """if True:
        import resource, subprocess, sys
        subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    """

    def peak_kilobytes(count):
        write_classes(nnc, str(count), count=count)
        train = [NNC, "train", library, "--data", str(count), "--epochs", "1", "--threads", "1"]
        command = [sys.executable, "-c", script, *train, "-o", f"{count}.safetensors"]
        return int(subprocess.check_output(command, cwd=nnc.folder))

    # Held in memory, the further pictures would take 177 MB.
    assert peak_kilobytes(500) < peak_kilobytes(50) + 10_000


# ---- Pairs ----


def write_pairs(nnc, levels, palette=None, count=6):
    """Masks of 12 × 12, whose pictures are 4 × 4 and show the class at each one's centre."""
    classes = np.random.default_rng(1).integers(0, len(levels), (count, 12, 12))
    centres = classes[:, 1::3, 1::3]
    for number in range(count):
        nnc.write(f"images/{number}.JPG", png(centres[number] * (255 // (len(levels) - 1))))
        nnc.write(f"masks/{number}.png", png(np.array(levels)[classes[number]], palette))
    return centres


PAIRS = "--data", "image=images", "mask=masks"


@pytest.mark.parametrize("levels", [[0, 255], [0, 1], [False, True]], ids=str)
def test_a_binary_mask_is_neither_blurred_nor_dimmed(nnc, model, levels):
    centres = write_pairs(nnc, levels)
    metrics = json.loads(model("binary").command("evaluate", *PAIRS, "--json").stdout)["metrics"]
    assert metrics == pytest.approx({"area": centres.mean(), "blur": 0, "overlap": centres.mean()})


def test_a_target_of_many_greys_is_scaled_as_a_picture(nnc, model):
    pictures, _ = write_classes(nnc, "images", size=(4, 4))
    done = model("binary").command("evaluate", "--data", "image=images", "mask=images", "--json")
    assert json.loads(done.stdout)["metrics"]["area"] == pytest.approx(pictures.mean() / 255)


@pytest.mark.parametrize(
    ("levels", "palette"),
    [
        ([0, 1, 2], None),
        ([0, 1, 2], [[255, 0, 0], [0, 0, 0], [0, 9, 0]]),
        ([0, 128, 255], None),
        ([[0, 0, 0], [0, 200, 0], [200, 0, 0]], None),
    ],
    ids=["numbers", "palette", "greys", "colours"],
)
def test_masks_of_classes_are_learnt_and_written_as_they_came(nnc, model, levels, palette):
    centres = write_pairs(nnc, levels, palette)
    model("labels").command("train", *PAIRS, "--epochs", "80", "-o", "w.safetensors")
    model("labels").command(
        "run", "--weights", "w.safetensors", "--input", "images", "--output", "out", "--batch", "4"
    )
    written = [read_png(nnc.folder / f"out/{number}.png") for number in range(6)]
    assert np.array_equal(np.squeeze(written), np.array(levels)[centres])


@pytest.mark.parametrize("vary", ["random_flip(seed = 1)", "random_crop(padding = 1, seed = 1)"])
def test_a_varied_mask_keeps_its_classes(nnc, vary):
    write_pairs(nnc, [0, 128, 255])
    source = SOURCES["labels"].replace("(probs, mask)", f"(probs, mask -> {vary})")
    flags = "-O0", "--epochs", "1", "-o", "w.safetensors"
    nnc("train", nnc.write("m.nn", source), *PAIRS, *flags)
    assert metadata(nnc.folder / "w.safetensors", "preparation")["mask"]["levels"] == [0, 128, 255]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "optimizer"), [("", "scg()"), ("ensemble 2", "adam(0.5)")], ids=["scg", "ensemble"]
)
def test_masks_become_distributions_for_any_trainer(nnc, head, optimizer):
    shared = ", shared = true" if head else ""
    source = f"""{head}
        input image: cnn(1, 4, 4{shared})
        target mask: cnn(3, 4, 4{shared})
        output probs = (image - 0.5) -> conv2d(3, 1) -> softmax
        train cross_entropy(probs, mask) with {optimizer}
    """
    write_pairs(nnc, [0, 128, 255])
    train = "train", nnc.write("m.nn", source), "-O0", *PAIRS, "--test", *PAIRS[1:]
    shown = nnc(*train, "--epochs", "80", "-o", "w.safetensors").stdout
    assert "mask: 6 masks, as 4 × 4 with 0 as 0, 128 as 1, 255 as 2" in shown
    assert re.search(r"test  loss \S+  accuracy 1.0000", shown)


def test_faulty_pairs_are_named(nnc, model):
    write_pairs(nnc, [0, 1, 2])
    train = "train", model("labels").library, *PAIRS, "-o", "w.safetensors"
    nnc.write("masks/4.png", png(np.full((12, 12), 7)))
    assert "masks/4.png: the mask holds 7, but 'mask' takes classes 0 to 2" in nnc.error(*train)
    nnc.write("masks/4.png", png(np.zeros((12, 6))))
    assert "images/4.JPG is 4 × 4 when upright, but its mask masks/4.png is 6 × 12" in nnc.error(
        *train
    )
    (nnc.folder / "masks/4.png").rename(nnc.folder / "masks/four.png")
    message = nnc.error(*train)
    assert "images/4.JPG has no file of the same name in masks" in message
    assert "masks/four.png has no file of the same name in images" in message
    nnc.write("images/4.png", png(PHOTO))
    assert "images/4.JPG and images/4.png have one name" in nnc.error(*train)


# ---- Writing ----


def test_pictures_are_written_under_their_inputs_names(nnc, model):
    pictures, _ = write_classes(nnc, "in", count=20, size=(4, 6))
    for name in "grey", "flat":
        model(name).command("run", "--input", "in", "--output", f"{name}/", "--white", "255")
        written = sorted((nnc.folder / name).glob("*/*.png"))
        assert written[-1] == nnc.folder / name / "dog/039.png"
        assert np.array_equal([read_png(path)[..., 0] for path in written], pictures[:, 0])
    nnc.write("x.npy", PHOTO.transpose(2, 0, 1)[None] / 255)
    model("colour").command("run", "--input", "x.npy", "--output", "one.png")
    assert np.array_equal(read_png(nnc.folder / "one.png"), PHOTO)


def test_a_folder_can_be_watched_and_verified(nnc):
    pictures, _ = write_classes(nnc, "in", count=20, size=(4, 6))
    model = nnc.write("model.nn", "input x: cnn(1, 4, 6)\ndark = 1 - x\noutput y = dark / 2")
    nnc("run", model, "-O0", "--input", "in", "--output", "y.npy", "--watch", "dark=dark/")
    assert np.array_equal(read_png(nnc.folder / "dark/dog/039.png")[..., 0], 255 - pictures[-1, 0])
    assert "agrees" in nnc("verify", model, "-O0", "--input", "in").stdout


def test_writing_destroys_nothing_and_hides_nothing(nnc, model):
    write_classes(nnc, "in")
    run = "run", model("grey").library, "--input"
    for arguments, expected in [
        (["in", "--output", "in"], "would change the folder in"),
        (["in", "--output", "in/results/"], "would change the folder in"),
        (["in/cat/000.png", "in/cat/001.png", "--output", "in/cat"], "would destroy a file"),
        (["in", "--output", "one.png"], "can hold one sample, but there are 12"),
        (["in/cat/000.png", "--output", "one.wav"], "cannot be written as sounds"),
        (["in/cat/000.png", "--output", "one.tif"], "nnc writes PNG, JPEG and WAV"),
    ]:
        assert expected in nnc.error(*run, *arguments, status=2)
    nnc.write("x.npy", np.full((1, 4, 6), 200.0))
    assert (
        "clipped to the range 0 to 1, but reaches 200"
        in nnc(*run, "x.npy", "--output", "a.png").stderr
    )
    nnc.write("x.npy", np.full((1, 4, 6), np.nan))
    assert "holds NaN" in nnc.error(*run, "x.npy", "--output", "a.png")
