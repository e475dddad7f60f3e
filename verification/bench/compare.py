#!/usr/bin/env python3
"""Runs Penstock and Flink's network stack in turn on the same work, and prints their ratios.

Usage: compare.py [--rounds N] [--seconds S]. It needs Java 17 and takes about three minutes a round.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

# Our name for each, then Flink's and the command's.
PATHS = {"local": ("local", "local"), "TCP": ("remote", "tcp://127.0.0.1:0")}
ROUTES = {"rebalance": "rr", "key": "keygroup"}
SIZES = (8, 1024)
CHANNELS = (1, 100, 1000)


class Case(NamedTuple):
    path: str
    route: str
    size: int
    channels: int


def output(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT).stdout


def build() -> str:
    """Returns the path of the command."""
    messages = output("cargo", "build", "--release", "-p", "penstock-cli", "--message-format=json")
    executables = (json.loads(line).get("executable") for line in messages.splitlines())
    return str(next(filter(None, executables)))


def flink(path: str, route: str) -> dict[Case, float]:
    """Records per second in every case that Flink's driver knows."""
    table = output(HERE / "flink" / "run", "tput", PATHS[path][0], ROUTES[route])
    rows = (line.split("\t") for line in table.splitlines())
    return {Case(path, route, int(row[3]), int(row[4])): float(row[5]) for row in rows}


def penstock(command: str, case: Case, seconds: float) -> float:
    result = output(
        *(command, "bench", "shuffle", "--json", "--seconds", seconds),
        *("--via", PATHS[case.path][1], "--by", case.route),
        *("--record-bytes", case.size, "--channels", case.channels),
    )
    return float(json.loads(result)["records_per_second"])


def millions(rates: list[float]) -> str:
    median, low, high = (pick(rates) / 1e6 for pick in (statistics.median, min, max))
    digits = 0 if median >= 20 else 1
    return f"{median:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.8, help="of each Penstock case")
    arguments = parser.parse_args()
    command = build()

    ours: dict[Case, list[float]] = defaultdict(list)
    theirs: dict[Case, list[float]] = defaultdict(list)
    for number in range(1, arguments.rounds + 1):
        for path in PATHS:
            for route in ROUTES:
                print(f"round {number}: {path}, {route}", file=sys.stderr)
                measured = flink(path, route)
                for case in (Case(path, route, size, n) for size in SIZES for n in CHANNELS):
                    theirs[case].append(measured[case])
                    ours[case].append(penstock(command, case, arguments.seconds))

    print("| Path | Routing | Record | Channels | Penstock, M/s | Flink, M/s | Ratio |")
    print("| --- | --- | --: | --: | --: | --: | --: |")
    for case, rates in ours.items():
        ratio = statistics.median(rates) / statistics.median(theirs[case])
        print(
            f"| {case.path} | {case.route} | {case.size} B | {case.channels} "
            f"| {millions(rates)} | {millions(theirs[case])} | {ratio:.1f} |"
        )


if __name__ == "__main__":
    main()
