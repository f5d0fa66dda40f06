"""Keeps a run's results in its output folder, so that a later run can go on from them."""

import json
from dataclasses import asdict
from pathlib import Path

from gpu.table import NOT_RUN, Check, Race, Table

FILE = "progress.json"
LEFT_OUT = "left out"  # of this run, and not reached by the earlier one


def save(table: Table, folder: Path) -> None:
    for name, text in [(FILE, json.dumps(asdict(table))), ("table.md", f"{table.text()}\n")]:
        partial = folder / f"{name}.partial"
        partial.write_text(text)
        partial.replace(folder / name)


def load(folder: Path) -> Table:
    try:
        table = Table(**(fields := json.loads((folder / FILE).read_text())))
        table.checks = [Check(**check) for check in fields["checks"]]
        table.races = [Race(**race) for race in fields["races"]]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise SystemExit(f"cannot resume from {folder / FILE}: {error}") from None
    return table


def take_over(table: Table, earlier: Table) -> None:
    """Keeps what succeeded, and the rows that this run was not asked for."""
    if differing := [name for name in table.setup if table.setup[name] != earlier.setup.get(name)]:
        raise SystemExit(f"cannot resume: the earlier run differs in its {' and '.join(differing)}")
    checks = {check.name: check for check in earlier.checks}
    for check in table.checks:
        old = checks.get(check.name, check)
        same = old.selection == check.selection
        checks[check.name] = old if same and old.passed else check
        if check.name == "Tests" and not same:
            earlier.finished_tests = {}
    table.finished_tests = earlier.finished_tests
    races = {race.name: race for race in earlier.races}
    for race in earlier.races:
        race.times |= {program: LEFT_OUT for program, time in race.times.items() if time == NOT_RUN}
    for race in table.races:
        kept = races.setdefault(race.name, race)
        for program in race.times:
            if not isinstance(kept.times.get(program), float):
                kept.times[program] = NOT_RUN
    table.checks, table.races = list(checks.values()), list(races.values())
