"""Installs nnc in each way, deletes its sources and its build, and then compiles and runs a model.

A build is what costs time, so there are two, unoptimised: one through FetchContent, which is also
installed and packaged, and one through pip, whose wheel is installed again.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np
import pytest
from media import png, read_png
from safetensors.numpy import save_file
from test_docs import follow

from helpers import BUILD, ROOT, Nnc

MODEL = "input x: ff(1)\noutput y = x -> dense(1, bias = false)"
PROGRAM = """
    #include "scale.h"
    #include <stdio.h>
    int main(void)
    {
        scale_model *model;
        float x = 1, y;
        if (scale_create(&model, NULL) || scale_run(model, 1, &x, &y))
            return 1;
        printf("%g", y);
    }
"""
COMPILING_PROGRAM = """
    #include <libnnc.h>
    int main(void)
    {
        nnc_model model;
        nnc_source source = {.text = "input x: ff(1)\\noutput y = x * 21"};
        float x = 2, y;
        if (nnc_load(nnc_context_create(), &source, NULL, &model))
            return 1;
        model.library->call(model.instance, NNC_ENTRY_RUN, &(int64_t){1}, (void *[]){&x, &y}, NULL);
        return y != 42;
    }
"""
PROJECT = """
    cmake_minimum_required(VERSION 3.22)
    project(app C)
    {get_nnc}
    nnc_add_model(scale scale.nn {linkage} WEIGHTS scale.safetensors OPTIONS --target cpu)
    add_executable(app app.c)
    target_link_libraries(app PRIVATE scale)
    add_executable(compiling compiling.c)
    target_link_libraries(compiling PRIVATE nnc::libnnc)
"""
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("NNC_", "GIT_", "PYTHON", "PIP_")) and name != "CFLAGS"
}


def run(*command, folder, **variables):
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=ENVIRONMENT | variables,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree as a repository of its own, and its one commit."""

    def left_out(folder, names):
        at_top = Path(folder) == ROOT
        return [
            name
            for name in names
            if Path(folder, name) == BUILD or (at_top and name.startswith((".", "build", "tests")))
        ]

    copy = shutil.copytree(ROOT, tmp_path / "repository", ignore=left_out)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in [["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]]:
        run(*git, *words, folder=copy)
    return copy, run(*git, "rev-parse", "HEAD", folder=copy).strip()


class Project:
    """An application that links to a model, and prints its result for 1; and one with libnnc."""

    def __init__(self, folder, get_nnc, *options, linkage=""):
        self.folder = folder
        folder.mkdir()
        text = textwrap.dedent(PROJECT).format(get_nnc=get_nnc, linkage=linkage)
        (folder / "CMakeLists.txt").write_text(text)
        (folder / "app.c").write_text(PROGRAM)
        (folder / "compiling.c").write_text(COMPILING_PROGRAM)
        (folder / "scale.nn").write_text(MODEL)
        self.set_weight(2)
        run("cmake", "-B", "build", *options, folder=folder)

    def set_weight(self, weight):
        save_file({"y.weight": np.float32([[weight]])}, self.folder / "scale.safetensors")

    def build(self):
        return run("cmake", "--build", "build", "--parallel", os.cpu_count(), folder=self.folder)

    def result(self):
        self.build()
        run(self.folder / "build/compiling", folder="/")
        return float(run(self.folder / "build/app", folder="/"))


def check_pictures(compiler, folder):
    (folder / "negative.nn").write_text("input x: cnn(1)\noutput y = 1 - x")
    (folder / "in.png").write_bytes(png([[0, 55]]))
    run(compiler, "run", "negative.nn", "--input", "in.png", "--output", "out.png", folder=folder)
    assert read_png(folder / "out.png").ravel().tolist() == [255, 200]


def check_manual(prefix, folder):
    """The installed nnc does what the installed pages say. The recipes start with the tutorial."""
    assert (prefix / "share/doc/nnc/models/draw_shapes.py").exists()
    for name in "recipes", "media", "debugging", "editors":
        (folder / name).mkdir(parents=True)
        follow(Nnc(folder / name, prefix / "bin/nnc"), prefix / f"share/doc/nnc/docs/{name}.md")


def check_prefix(prefix, folder, generator, linkage):
    """Moves an install, and builds an application with it."""
    moved = prefix.rename(prefix.with_name(f"moved {prefix.name}"))
    assert (moved / "lib/libnnc_mpi.so").exists() == (BUILD / "libnnc_mpi.so").exists()
    assert ".TH NNC 1" in (moved / "share/man/man1/nnc.1").read_text()
    assert (moved / "share/nnc/editors/vim/syntax/nnc.vim").exists()
    assert "complete " in (moved / "share/bash-completion/completions/nnc").read_text()
    options = ["-G", generator, f"-DCMAKE_PREFIX_PATH={moved}"]
    project = Project(folder, "find_package(nnc 0.1 REQUIRED)", *options, linkage=linkage)
    assert project.result() == 2
    assert f"nnc_DIR:PATH={moved}/" in (folder / "build/CMakeCache.txt").read_text()
    assert "Compiling the model" not in project.build()
    check_pictures(moved / "bin/nnc", folder)
    return project


@pytest.mark.slow
def test_fetch_content_install_and_debian_package(repository, tmp_path):
    source, commit = repository
    fetch = f"""
        include(FetchContent)
        FetchContent_Declare(nnc GIT_REPOSITORY file://{source} GIT_TAG {commit})
        FetchContent_MakeAvailable(nnc)
    """
    fetching = Project(tmp_path / "fetching", fetch, "-GNinja", "-DNNC_INSTALL=ON")
    assert fetching.result() == 2
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (fetching.folder / "build/CMakeCache.txt").read_text()

    build = fetching.folder / "build/_deps/nnc-build"
    run("cmake", "--install", build, "--prefix", tmp_path / "installed", folder=tmp_path)
    is_debian = shutil.which("dpkg-shlibdeps")
    if is_debian:
        run("cpack", "--config", build / "CPackConfig.cmake", folder=tmp_path)
    shutil.rmtree(fetching.folder)
    shutil.rmtree(source)

    project = check_prefix(tmp_path / "installed", tmp_path / "an app", "Ninja", "STATIC")
    project.set_weight(3)
    assert project.result() == 3
    (project.folder / "scale.nn").write_text(f"{MODEL} -> multiply(x + x)")
    assert project.result() == 6

    if not is_debian:
        pytest.skip("all but the .deb passed, which needs dpkg-dev")
    [package] = tmp_path.glob("nnc_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends", folder=tmp_path)
    assert all(
        f"lib{name}" in depends for name in ["jansson", "png", "turbojpeg", "exif", "sndfile"]
    )
    run("dpkg-deb", "--extract", package, "unpacked", folder=tmp_path)
    check_prefix(tmp_path / "unpacked/usr", tmp_path / "debian app", "Unix Makefiles", "SHARED")
    check_manual(tmp_path / "unpacked/moved usr", tmp_path / "manual")


def make_environment(folder):
    """One that borrows pip, NumPy and the build backend from this one, so needs no network."""
    run(sys.executable, "-m", "venv", "--without-pip", folder, folder=folder.parent)
    [packages] = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/python"


@pytest.mark.slow
def test_pip_from_a_git_url_and_from_a_wheel(repository, tmp_path):
    source, commit = repository
    first, second = (make_environment(tmp_path / name) for name in ["from_git", "from_wheel"])
    install = ["-m", "pip", "install", "--no-index", "--no-build-isolation", "--cache-dir=cache"]
    url = f"git+file://{source}@{commit}"
    run(first, *install, url, folder=tmp_path, SKBUILD_CMAKE_BUILD_TYPE="None")
    shutil.rmtree(source)  # and pip has removed its clone and the build
    [wheel] = (tmp_path / "cache").rglob("nnc_compiler-*.whl")
    run(second, *install, wheel, folder=tmp_path)

    script = f"""if True:
        import nnc
        model = nnc.compile_text({MODEL!r}, device="cpu")
        model.set("y.weight", [[2]])
        print(nnc.__file__, nnc.compiler_path(), model([[21]]).item(), sep="\\n")
    """
    for python in [first, second]:
        prefix = python.parents[1]
        module, compiler, result = run(python, "-c", script, folder=tmp_path).splitlines()
        assert Path(module).is_relative_to(prefix)
        assert Path(module).with_name("py.typed").exists()
        assert (Path(compiler), result) == (prefix / "bin/nnc", "42.0")
        check_pictures(compiler, tmp_path)
    check_manual(first.parents[1], tmp_path / "manual")
    needed = run("readelf", "--dynamic", compiler, prefix / "lib/libnnc.so.0", folder=tmp_path)
    linked_in = ["jansson", "libmd", "protobuf", "utf8proc", "libz", "PATH)"]
    opened_later = ["png", "jpeg", "exif", "sndfile"]
    assert [name for name in linked_in + opened_later if name in needed] == []
    finding = "find_package(nnc 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={prefix}"
    assert Project(tmp_path / "app", *finding).result() == 2
