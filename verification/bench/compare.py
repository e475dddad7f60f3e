"""Runs Penstock and Flink's network stack in turn on the same work, and prints their ratios.

It needs Java 17, and the command's path in PENSTOCK. A round takes about four minutes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent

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
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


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
    parser.add_argument("--paths", nargs="*", choices=PATHS, default=PATHS)
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    arguments = parser.parse_args()
    command = os.environ["PENSTOCK"]

    ours: dict[Case, list[float]] = defaultdict(list)
    theirs: dict[Case, list[float]] = defaultdict(list)
    for number in range(1, arguments.rounds + 1):
        for path in arguments.paths:
            for route in arguments.routes:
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

    fetches: dict[str, list[float]] = defaultdict(list)
    for _ in range(arguments.rounds):
        for line in output(os.environ["PENSTOCK_BENCH"], "fetch").splitlines():
            name, rate = line.split("\t")
            fetches[name].append(float(rate) / 1e3)
    print("\n| Cached fetch | GB/s | Penstock's ratio |\n| --- | --: | --: |")
    for name, rates in fetches.items():
        ratio = statistics.median(fetches["Penstock"]) / statistics.median(rates)
        print(f"| {name} | {millions(rates)} | {ratio:.2f} |")
    print(output(os.environ["PENSTOCK_BENCH"], "barrier"))


if __name__ == "__main__":
    main()
