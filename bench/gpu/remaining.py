"""A plugin for pytest, which leaves out the tests that an earlier run finished."""

import os
from pathlib import Path

import pytest


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    finished = set(Path(os.environ["NNC_FINISHED_TESTS"]).read_text().splitlines())
    items[:] = [item for item in items if item.nodeid not in finished]
