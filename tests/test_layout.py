"""Includes between the top folders point one way, as docs/architecture.md says."""

import re

import pytest

from helpers import ROOT

BELOW = {
    "runtime": [],
    "support": [],
    "ir": ["support"],
    "frontend": ["ir"],
    "passes": ["ir"],
    "codegen": ["ir", "runtime"],
    "driver": ["frontend", "passes", "codegen"],
    "train": ["driver"],
    "cli": ["train"],
}
# The compiler draws the same numbers as a library, and agrees with it on text, 16-bit floats and
# the steps of embedded weights.
SHARED_HEADERS = {f"runtime/core/{name}.h" for name in ("random", "utf8", "half", "steps")}


def reachable(folder):
    return {folder}.union(*map(reachable, BELOW[folder]))


@pytest.mark.parametrize("folder", BELOW)
def test_includes_point_down(folder):
    sources = list((ROOT / folder).rglob("*.[chyl]"))
    upward = [
        f"{source.relative_to(ROOT)} includes {header}"
        for source in sources
        for header in re.findall(r'^#include "(\w+/.*)"', source.read_text(), re.MULTILINE)
        if header.split("/")[0] not in reachable(folder) and header not in SHARED_HEADERS
    ]
    assert sources and not upward
