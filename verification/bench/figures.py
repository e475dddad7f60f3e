"""What a case measures, and how it runs the programs that do."""

import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

PENSTOCK = "Penstock"


class Scale(NamedTuple):
    seconds: float
    log_bytes: int
    recovery_bytes: int
    idle_consumers: int


class Unit(NamedTuple):
    name: str
    size: float
    less_is_better: bool = False


RECORDS = Unit("M/s", 1e6)
BYTES = Unit("GB/s", 1e9)
MICROSECONDS = Unit("µs", 1e-6, less_is_better=True)
SECONDS = Unit("s", 1, less_is_better=True)
CORE = Unit("% of a core", 0.01, less_is_better=True)


class Row(NamedTuple):
    """A target is the least that Penstock's figure may be, as a multiple of a contender's. Where
    less is better, it is the most."""

    name: str
    unit: Unit
    targets: tuple[tuple[str, float], ...] = ()


# Each figure comes with its row and its contender. A case takes the number of rounds, and runs its
# contenders in turn within each.
Measured = Iterator[tuple[Row, str, float]]
Case = Callable[[Scale, int], Measured]


def output(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, timeout=900).stdout


def program(path: object) -> Callable[..., list[float]]:
    """One that takes the seconds and a case, and prints figures on its last line."""

    def run(scale: Scale, *case: object) -> list[float]:
        return [float(it) for it in output(path, scale.seconds, *case).splitlines()[-1].split()]

    return run


ours = program(Path(os.environ["PENSTOCK_BENCH"], "bench-ours"))
peers = program(Path(os.environ["PENSTOCK_BENCH"], "bench-peers"))
flink = program(Path(__file__).parent / "flink" / "run")
