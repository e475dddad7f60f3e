"""The work of `penstock bench shuffle --record-bytes 8 --bulk N`, from NumPy.

Usage: bench.py local|tcp rebalance|key CHANNELS SECONDS BULK

It prints records per second. BULK is the number of records in a call, and is at least 1.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from binding import KEY_I64, ROUTE_GLOBAL, ROUTE_KEY, ROUTE_REBALANCE, Column, Gate, Node, Writer

MEMORY_BASE = 64 << 20
MEMORY_PER_CHANNEL = 160 << 10


class Totals(NamedTuple):
    records: int
    sum: int
    seconds: float


def produce(node: Node, is_keyed: bool, channels: int, seconds: float, bulk: int) -> Totals:
    numbers = np.arange(bulk, dtype=np.uint64)
    column = Column.fixed(numbers)
    with Writer(node, "bench", ROUTE_KEY if is_keyed else ROUTE_REBALANCE, channels) as writer:
        # The end of this empty partition tells both sides that the other is there.
        with Writer(node, "bench-start", ROUTE_GLOBAL, 1) as handshake:
            handshake.finish()
        start = time.monotonic()
        records = 0
        while time.monotonic() - start < seconds:
            if is_keyed:
                writer.write(column, KEY_I64, column)
            else:
                writer.write(column)
            numbers += bulk
            records += bulk
        writer.finish()
    return Totals(records, records * (records - 1) // 2 % 2**64, time.monotonic() - start)


def consume(node: Node, url: str, channels: int) -> Totals:
    with Gate(node, url, "bench", 0) as gate:
        for channel in range(1, channels):
            with Gate(node, url, "bench", channel) as other:
                gate.join(other)
        with Gate(node, url, "bench-start", 0) as handshake:
            list(handshake.numbers())
        start = time.monotonic()
        records = total = 0
        for numbers in gate.numbers():
            records += numbers.size
            total += int(np.add.reduce(numbers))
        return Totals(records, total % 2**64, time.monotonic() - start)


def main(uses_tcp: bool, is_keyed: bool, channels: int, seconds: float, bulk: int) -> None:
    memory = MEMORY_BASE + channels * MEMORY_PER_CHANNEL
    with ExitStack() as stack:
        producing = consuming = stack.enter_context(Node(memory=memory, io_threads=0))
        if uses_tcp:
            listening = Node(memory=memory, io_threads=0, listen="tcp://127.0.0.1:0")
            producing = stack.enter_context(listening)
        thread = stack.enter_context(ThreadPoolExecutor(1))
        writing = thread.submit(produce, producing, is_keyed, channels, seconds, bulk)
        read = consume(consuming, producing.url(), channels)
        # Closing sends the last acknowledgements, which nothing else would drive.
        if uses_tcp:
            consuming.close()
        written = writing.result()
    if (read.records, read.sum) != (written.records, written.sum):
        sys.exit(f"records were lost or damaged: read {read}, but wrote {written}")
    print(round(read.records / max(read.seconds, written.seconds)))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["local" | "tcp" as via, "rebalance" | "key" as by, channels, seconds, bulk] if (
            int(bulk) > 0
        ):
            main(via == "tcp", by == "key", int(channels), float(seconds), int(bulk))
        case _:
            sys.exit(__doc__)
