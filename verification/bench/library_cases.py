"""The shuffle and the batches, beside Flink, timely, `kafka-protocol` and the limits."""

from collections.abc import Callable
from pathlib import Path

from figures import (
    BUSY,
    BYTES,
    CORE,
    MICROSECONDS,
    PENSTOCK,
    RECORDS,
    SECONDS,
    Case,
    Measured,
    Row,
    Scale,
    Unit,
    Window,
    each,
    warmed,
)
from programs import jvm, ours, peers

FLINK = Path(__file__).parent / "flink" / "run"
SOCKET = "raw socket"
CALLER_DRIVEN = "caller-driven"
RECORDS_PER_CALL = 8192


def each_round(measure: Callable[[Scale], Measured]) -> Case:
    return lambda scale, rounds: (it for _ in range(rounds) for it in measure(scale))


def beside_jvm(
    name: str,
    command: tuple[object, ...],
    measure: Callable[[Scale], Measured],
    rows: list[Row],
    factor: int = 1,
    also: Row | None = None,
) -> Case:
    """Warms one JVM on its work, and gives it the last turn of each round. Each of its figures,
    times the factor, belongs to one of the rows. The first belongs to the row `also` as well."""

    def case(scale: Scale, rounds: int) -> Measured:
        def window() -> Window:
            figures = list(zip(rows, ask(scale.seconds).split(), strict=True))
            figures += [(also, figures[0][1])] if also else []
            return {(row, name): float(figure) * factor for row, figure in figures}

        with jvm(*command) as ask:
            warmups = list(warmed(window, scale.warm_seconds))
            for _ in range(rounds):
                yield from measure(scale)
                yield from each(window())
        yield from warmups

    return case


def shuffle(row: Row, bulk: Row | None, via: str, route: str, size: int, channels: int) -> Case:
    per_record = size if row.unit == BYTES else 1
    work = route, size, channels
    against = dict(row.targets)

    def measure(scale: Scale) -> Measured:
        rate = ours(scale, "shuffle", via, *work)[0] * per_record
        yield row, PENSTOCK, rate
        if bulk:
            yield bulk, PENSTOCK, ours(scale, "bulk", via, *work, RECORDS_PER_CALL)[0]
        if bulk and channels == 1:
            timely = peers(scale, "timely", via)[0]
            yield row, "timely", timely
            yield bulk, "timely", timely
        if via == "local" and channels == 1:
            yield row, "raw hand-off", ours(scale, "hand-off", size)[0]
        if SOCKET in against:
            sleeping, polled = ours(scale, "socket")
            yield row, SOCKET, sleeping
            yield row, "the same, polled", polled
            yield row, "the same, copied and checked", ours(scale, "socket", size)[0] * size
        if via == "tcp":
            threads = Row(f"{row.name}, own threads", row.unit, ((CALLER_DRIVEN, 0.75),))
            yield (
                threads,
                PENSTOCK,
                ours(scale, "shuffle", "tcp-own-threads", *work)[0] * per_record,
            )
            yield threads, CALLER_DRIVEN, rate

    flink = FLINK, "ShuffleBench", "shuffle", via, *work
    return beside_jvm("Flink", flink, measure, [row], per_record, also=bulk)


def latency(pace: str) -> Case:
    median = Row(
        f"TCP one way, {pace}, p50", MICROSECONDS, ((SOCKET, 1.5 if pace == "sleeping" else 1.4),)
    )
    tail = Row(f"TCP one way, {pace}, p99", MICROSECONDS, (("Flink", 1),))
    has_flink = pace != "ping-pong"

    def measure(scale: Scale) -> Measured:
        for name, wire in (PENSTOCK, "penstock"), (SOCKET, "socket"):
            p50, p99 = ours(scale, "latency", wire, pace)
            yield median, name, p50
            if has_flink:
                yield tail, name, p99

    if has_flink:
        return beside_jvm(
            "Flink", (FLINK, "ShuffleBench", "latency", pace), measure, [median, tail]
        )
    return each_round(measure)


@each_round
def batches(scale: Scale) -> Measured:
    peer = "kafka-protocol"
    rows = Row("Batch encode", RECORDS, ((peer, 2.5),)), Row("Batch decode", RECORDS, ((peer, 8),))
    for name, run in (PENSTOCK, ours), (peer, peers):
        for row, rate in zip(rows, run(scale, "batch"), strict=True):
            yield row, name, rate


@each_round
def growth(scale: Scale) -> Measured:
    for via, name in ("local", "Local"), ("tcp", "TCP"):
        row = Row(f"{name}, keyed 8 B, 10,000 channels", RECORDS, (("1,000 channels", 0.4),))
        bulk = Row(f"{row.name}, bulk calls", RECORDS, (("1,000 channels", 0.6),))
        for contender, channels in (PENSTOCK, 10_000), ("1,000 channels", 1000):
            work = via, "key", 8, channels
            yield row, contender, ours(scale, "shuffle", *work)[0]
            yield bulk, contender, ours(scale, "bulk", *work, RECORDS_PER_CALL)[0]
    for contender, count in (PENSTOCK, 64), ("1 peer", 1):
        yield Row("TCP, 100 B, 64 peers", RECORDS), contender, ours(scale, "peers", count, 100)[0]


@each_round
def cores(scale: Scale) -> Measured:
    row = Row("Two threads with an edge each, 1 KiB buffers", RECORDS, (("two nodes", 0.9),))
    for contender, nodes in (PENSTOCK, 1), ("two nodes", 2):
        yield row, contender, ours(scale, "own-edges", nodes)[0]
    # A thread that does a third of the I/O does half as much as the other.
    busier = "the busier thread"
    for side in "producer", "consumer":
        for count, name in (1, "one peer"), (2, "two peers"):
            row = Row(f"The less busy of two I/O threads, {side}, {name}", BUSY, ((busier, 0.5),))
            less, more = ours(scale, "io-shares", side, count)
            yield row, PENSTOCK, less
            yield row, busier, more
    row = Row("Async reader beside a blocking writer, p99", MICROSECONDS)
    for contender, neighbour in (PENSTOCK, "blocking"), ("no writer", "none"):
        yield row, contender, ours(scale, "awaiting", neighbour)[1]


@each_round
def idle(scale: Scale) -> Measured:
    share, size = ours(scale._replace(seconds=4 * scale.seconds), "idle")
    yield Row("Idle node, 100 channels", CORE), PENSTOCK, share
    yield Row("Idle channel's tables", Unit("B", 1)), PENSTOCK, size


@each_round
def barriers(scale: Scale) -> Measured:
    aligned, unaligned, debloated = ours(scale, "barrier")
    row = Row("Unaligned barrier", SECONDS, (("aligned", 0.05),))
    yield row, PENSTOCK, unaligned
    yield row, "aligned", aligned
    yield Row("Aligned barrier, debloated to 0.2 s", SECONDS), PENSTOCK, debloated


Rows = tuple[Row, Row | None]


def records(name: str, single: float, bulk: float, *others: tuple[str, float]) -> Rows:
    """The rows for single calls and for bulk calls, whose targets are multiples of Flink."""
    in_bulk = Row(f"{name}, bulk calls", RECORDS, (("Flink", bulk), *others))
    return Row(name, RECORDS, (("Flink", single),)), in_bulk


def sized(name: str) -> Rows:
    return Row(name, BYTES, ((SOCKET, 0.9),)), None


CASES: dict[str, Case] = {
    name: shuffle(*rows, name.split("-")[0], route, size, channels)
    for name, route, size, channels, rows in [
        ("local-8", "rebalance", 8, 1, records("Local, 8 B", 7, 15, ("timely", 2.5))),
        ("local-100", "key", 8, 100, records("Local, keyed 8 B, 100 channels", 6, 12)),
        ("local-1000", "key", 8, 1000, records("Local, keyed 8 B, 1,000 channels", 6, 12)),
        (
            "local-1k",
            "rebalance",
            1024,
            1,
            (Row("Local, 1 KiB", RECORDS, (("raw hand-off", 0.7),)), None),
        ),
        ("tcp-8", "rebalance", 8, 1, records("TCP, 8 B", 5, 10)),
        ("tcp-keyed", "key", 100, 100, records("TCP, keyed 100 B, 100 channels", 3, 4)),
        ("tcp-1k", "rebalance", 1024, 1, sized("TCP, 1 KiB")),
        ("tcp-32k", "rebalance", 32768, 1, sized("TCP, 32 KiB")),
    ]
} | {
    **{pace: latency(pace) for pace in ("polling", "sleeping", "ping-pong")},
    "batches": batches,
    "growth": growth,
    "cores": cores,
    "idle": idle,
    "barriers": barriers,
}
