"""Bulk calls, and the same work from C and Python, beside Rust and Flink."""

import os
import subprocess
import sys
from pathlib import Path

from figures import PENSTOCK, RECORDS, Case, Measured, Row, Scale
from library_cases import FLINK, RECORDS_PER_CALL, beside_jvm
from programs import TIMEOUT_SECONDS, ours

EXAMPLES = Path(__file__).parents[2] / "capi" / "examples"
RUST = "Rust"


def example(words: list[object], scale: Scale, work: tuple[str, str, int], bulk: int) -> float:
    command = [str(word) for word in (*words, *work, scale.seconds, bulk)]
    return float(subprocess.check_output(command, timeout=TIMEOUT_SECONDS).split()[0])


def languages(name: str, via: str, route: str, channels: int) -> Case:
    work = via, route, channels
    c_program = Path(os.environ["PENSTOCK_BENCH"], "bench-c")
    c_bulk = Row(f"{name}, bulk calls from C", RECORDS, ((RUST, 0.9),))
    c_single = Row(f"{name}, single calls from C", RECORDS, ((RUST, 0.6),))
    python = Row(f"{name}, bulk calls from Python", RECORDS, (("Flink", 1),))

    def measure(scale: Scale) -> Measured:
        in_bulk = ours(scale, "bulk", via, route, 8, channels, RECORDS_PER_CALL)[0]
        singly = ours(scale, "shuffle", via, route, 8, channels)[0]
        yield c_bulk, PENSTOCK, example([c_program], scale, work, RECORDS_PER_CALL)
        yield c_bulk, RUST, in_bulk
        yield c_single, PENSTOCK, example([c_program], scale, work, 0)
        yield c_single, RUST, singly
        script = [sys.executable, EXAMPLES / "bench.py"]
        yield python, PENSTOCK, example([*script], scale, work, RECORDS_PER_CALL)

    flink = FLINK, "ShuffleBench", "shuffle", via, route, 8, channels
    return beside_jvm("Flink", flink, measure, [python])


CASES: dict[str, Case] = {
    "languages-local": languages("Local, 8 B", "local", "rebalance", 1),
    "languages-tcp": languages("TCP, keyed 8 B, 100 channels", "tcp", "key", 100),
}
