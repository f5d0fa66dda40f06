"""Training in several processes that mpirun started."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nnc import libnnc
from nnc.errors import STATUS_ERRORS, Error
from nnc.installation import libnnc_path
from nnc.library import StrPath, decode, encode


@dataclass(frozen=True)
class Ranks:
    """This process's place. With its `gpu`, the ranks on a machine take the GPUs in turn."""

    rank: int
    count: int
    gpu: int


def join_ranks() -> Ranks:
    """Every rank must call it. Without mpirun, the process is rank 0 of 1."""
    library, ranks = libnnc.load(libnnc_path()), libnnc.Ranks()
    context = library.nnc_context_create()
    try:
        if status := library.nnc_join_ranks(context, ranks):
            raise STATUS_ERRORS.get(status, Error)(decode(library.nnc_messages_text(context)))
    finally:
        library.nnc_context_destroy(context)
    return Ranks(ranks.rank, ranks.count, ranks.gpu)


def _settings(flags: Sequence[str]) -> list[libnnc.Setting]:
    settings: list[libnnc.Setting] = []
    for flag in flags:
        if not flag.startswith("-"):
            settings[-1].value = encode(flag)
        elif flag.startswith("-D"):
            settings.append(libnnc.Setting(b"-D", encode(flag[2:])))
        else:
            name, _, value = flag.partition("=")
            settings.append(libnnc.Setting(encode(name), encode(value)))
    return settings


def ensemble_source(path: StrPath, flags: Sequence[str]) -> libnnc.Source:
    """What a rank needs to compile its share, even after the file has changed or gone."""
    settings = _settings(flags)
    return libnnc.Source(
        os.fsencode(Path(path).absolute()),
        Path(path).read_bytes(),
        options=(libnnc.Setting * (len(settings) + 1))(*settings),
    )
