"""Runs Penstock, its peers and the machine's limits in turn, and prints a table of their ratios."""

import argparse
import signal
import sys
import time
import traceback
from pathlib import Path

import batch_edge_cases
import language_cases
import library_cases
import results
import server_cases
import shared_memory_cases
from figures import Scale
from report import chart, table

CASES = (
    library_cases.CASES
    | language_cases.CASES
    | shared_memory_cases.CASES
    | batch_edge_cases.CASES
    | server_cases.CASES
)
FULL = Scale(
    seconds=1.5, warm_seconds=30, log_bytes=10**9, recovery_bytes=5 * 10**9, idle_consumers=1000
)
BRIEF = Scale(
    seconds=0.05, warm_seconds=0.2, log_bytes=10**7, recovery_bytes=10**7, idle_consumers=10
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--brief", action="store_true", help="only show that the cases work")
    parser.add_argument("--chart", type=Path, help="where to draw the ratios, as SVG")
    parser.add_argument(
        "--figures",
        type=Path,
        help="a file that keeps each case's figures as it ends. The table and the chart show all"
        " that it holds, and a case that it holds is measured again only if it is named",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case named {unknown.pop()}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # A paused process cannot end by itself, so every way out must pass through the clean-up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scale = BRIEF if arguments.brief else FULL
    measured = {}
    if arguments.figures:
        arguments.figures.touch()
        measured = results.load(arguments.figures)

    failed = []
    for name in arguments.cases or [name for name in CASES if name not in measured]:
        print(f"measuring {name}", file=sys.stderr)
        start = time.monotonic()
        try:
            measured[name] = results.gather(CASES[name](scale, arguments.rounds))
        except Exception:
            traceback.print_exc()
            failed.append(name)
            continue
        if arguments.figures:
            results.append(arguments.figures, name, measured[name])
        if not arguments.brief:
            print(table(measured[name]), file=sys.stderr)
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)

    figures = {row: it for name in CASES for row, it in measured.get(name, {}).items()}
    print(table(figures))
    if arguments.chart:
        arguments.chart.write_text(chart(figures))
    if failed:
        sys.exit(f"these cases failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
