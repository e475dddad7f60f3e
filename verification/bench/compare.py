"""Runs Penstock, its peers and the machine's limits in turn, and prints a table of their ratios."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import library_cases
import server_cases
from figures import Scale
from report import Figures, chart, table

CASES = library_cases.CASES | server_cases.CASES
FULL = Scale(seconds=1.5, log_bytes=10**9, recovery_bytes=5 * 10**9, idle_consumers=1000)
BRIEF = Scale(seconds=0.05, log_bytes=10**7, recovery_bytes=10**7, idle_consumers=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--brief", action="store_true", help="only show that the cases work")
    parser.add_argument("--chart", type=Path, help="where to draw the ratios, as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case named {unknown.pop()}")

    figures: Figures = defaultdict(lambda: defaultdict(list))
    for name in arguments.cases or CASES:
        print(f"measuring {name}", file=sys.stderr)
        scale = BRIEF if arguments.brief else FULL
        for row, contender, figure in CASES[name](scale, arguments.rounds):
            figures[row][contender].append(figure)
    print(table(figures))
    if arguments.chart:
        arguments.chart.write_text(chart(figures))


if __name__ == "__main__":
    main()
