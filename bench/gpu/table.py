"""The one table. It can be printed at any moment, and says so of what has not been done."""

from dataclasses import dataclass, field
from statistics import geometric_mean

PROGRAMS = {"nnc": "nnc", "torch": "PyTorch", "jax": "JAX", "compile": "torch.compile"}
NOT_RUN = "not run"
STAGES = ["smoke", "rates", "large", "workloads", "tests", "sanitizer"]


@dataclass
class Check:
    stage: str
    name: str
    result: str = NOT_RUN
    passed: bool = False
    selection: str = ""  # the options that chose what it covers


@dataclass
class Race:
    stage: str
    workload: str
    precision: str
    times: dict[str, float | str]  # of each program that takes part: seconds, or why there are none

    @property
    def name(self) -> str:
        return f"{self.workload}, {self.precision}"

    def ratio(self) -> float | None:
        """The fastest peer's time over nnc's."""
        known = {name: time for name, time in self.times.items() if isinstance(time, float)}
        ours = known.pop("nnc", None)
        return min(known.values()) / ours if ours and known else None

    def is_whole(self) -> bool:
        return all(isinstance(time, float) for time in self.times.values())


@dataclass
class Table:
    device: str = "No GPU"
    rehearsal: bool = False
    checks: list[Check] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    setup: dict[str, str] = field(default_factory=dict)  # what runs must share to share a table
    finished_tests: dict[str, str] = field(default_factory=dict)  # "passed" or "skipped"

    def is_clean(self) -> bool:
        return all(c.passed for c in self.checks) and all(r.is_whole() for r in self.races)

    def checks_left(self, stage: str) -> list[Check]:
        return [check for check in self.checks if check.stage == stage and not check.passed]

    def races_left(self, stage: str) -> list[Race]:
        return [r for r in self.races if r.stage == stage and NOT_RUN in r.times.values()]

    def time_text(self, time: float | str) -> str:
        if isinstance(time, str):
            return time
        return f"{1e6 * time:,.1f} µs" + " (not GPU)" * self.rehearsal

    def ratio_text(self, ratio: float | None, whole: bool) -> str:
        if self.rehearsal:
            return "incomplete" if not whole else "results agree" if ratio else "no peers"
        return f"{ratio:.2f}× the fastest peer" + ", of those timed" * (not whole) if ratio else "–"

    def race_row(self, race: Race) -> list[str]:
        result = self.ratio_text(race.ratio(), race.is_whole())
        if race.stage == "smoke":
            result = "agrees with the CPU" if race.is_whole() else "incomplete"
        return [
            race.name,
            result,
            *[self.time_text(race.times.get(name, "–")) for name in PROGRAMS],
        ]

    def stage_rows(self, stage: str) -> list[list[str]]:
        blank = [""] * len(PROGRAMS)
        rows = [[check.name, check.result, *blank] for check in self.checks if check.stage == stage]
        in_stage = [race for race in self.races if race.stage == stage]
        for precision in dict.fromkeys(race.precision for race in in_stage):
            races = [race for race in in_stage if race.precision == precision]
            rows += map(self.race_row, races)
            if not self.rehearsal and (ratios := [r for race in races if (r := race.ratio())]):
                whole = all(race.is_whole() for race in races)
                name = f"Geometric mean of {len(ratios)}, {precision}"
                rows.append([name, self.ratio_text(geometric_mean(ratios), whole), *blank])
        return rows

    def rows(self) -> list[list[str]]:
        return [row for stage in STAGES for row in self.stage_rows(stage)]

    def text(self) -> str:
        title = f"{self.device}. Times are for one call or step."
        if self.rehearsal:
            title = (
                "REHEARSAL: nnc ran on the simulator and the peers on the CPU. No time is a GPU's."
            )
        header = ["", "Result", *PROGRAMS.values()]
        rows = [header, ["---"] * len(header), *self.rows()]
        return "\n".join([title, "", *("| " + " | ".join(row) + " |" for row in rows)])
