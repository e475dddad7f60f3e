"""The log and its Kafka endpoint, beside a real broker and the limits."""

import os
import shutil
import tempfile
import time
from contextlib import AbstractContextManager
from pathlib import Path

from broker import java
from crowd import idle_consumers
from figures import BYTES, CORE, PENSTOCK, Case, Measured, Row, Scale, Unit, Window, each, warmed
from programs import Ask, jvm, ours, peers
from servers import KAFKA, Server, servers

from harness import peak_resident

TOOL_RECORD = 1024
CPU = Unit("s/GB", 1e-9, less_is_better=True)
MEMORY = Unit("MiB", 1 << 20, less_is_better=True)


def kafka_bench() -> AbstractContextManager[Ask]:
    return jvm(*java(Path(__file__).parent / "KafkaBench.java", tuned=True))


def log(scale: Scale, rounds: int) -> Measured:
    checked = "the same, polled and checked"
    append = Row("Append", BYTES, (("write", 0.85),))
    fetch = Row("Cached fetch", BYTES, ((checked, 0.85),))
    edge = "Logged edge, 100 B, 10 subpartitions"
    written = Row(f"{edge}, written", BYTES, (("append", 0.7),))
    read = Row(f"{edge}, read", BYTES, (("cached fetch", 0.7),))
    for _ in range(rounds):
        appends = ours(scale, "append", scale.log_bytes)
        fetches = ours(scale, "fetch", scale.log_bytes)
        writing, reading = ours(scale, "logged", scale.log_bytes)
        for row, names, rates in [
            (append, ["write"], appends),
            (fetch, ["sendfile", checked], fetches),
            (written, ["append"], [writing, appends[0]]),
            (read, ["cached fetch"], [reading, fetches[0]]),
        ]:
            for name, rate in zip([PENSTOCK, *names], rates, strict=True):
                yield row, name, rate


def protocol(scale: Scale, rounds: int) -> Measured:
    rows = Row("Append by Kafka's protocol", BYTES), Row("Fetch by Kafka's protocol", BYTES)

    def measure(server: Server, size: int) -> Window:
        with server.turn() as topic:
            rates = peers(scale, "client", server.address, topic, size)
        return {(row, server.name): rate for row, rate in zip(rows, rates, strict=True)}

    with servers() as (endpoint, broker):
        yield from warmed(lambda: measure(broker, scale.log_bytes // 4), scale.warm_seconds)
        measure(endpoint, scale.log_bytes // 4)
        for _ in range(rounds):
            for server in endpoint, broker:
                yield from each(measure(server, scale.log_bytes))


def produce(ask: Ask, address: str, topic: str, count: int) -> float:
    words = f"--topic {topic} --num-records {count} --record-size {TOOL_RECORD} --throughput -1"
    last = ask("produce", words, f"--producer-props bootstrap.servers={address}")
    assert last.startswith(f"{count} records sent, "), last
    return float(last.split()[3])


def consume(ask: Ask, address: str, topic: str, count: int) -> float:
    words = f"--topic {topic} --messages {count} --bootstrap-server {address}"
    last = ask("consume", words)
    fields = last.split(", ")
    assert int(fields[4]) == count, last
    # The rate after joining the group.
    return float(fields[9])


def tools(scale: Scale, rounds: int) -> Measured:
    """One JVM runs the tools against both servers, so both meet the same compiled client."""
    count = scale.log_bytes // 2 // TOOL_RECORD

    def measure(server: Server, count: int, reads: int = 1) -> Window:
        window = {}
        with server.turn() as topic:
            for name, tool in [("producer", produce)] + [("consumer", consume)] * reads:
                before = server.processor_seconds()
                rate = tool(ask, server.address, topic, count) * TOOL_RECORD
                cost = (server.processor_seconds() - before) / (count * TOOL_RECORD)
                row = Row(f"Kafka's {name} tool", BYTES, ((KAFKA, 1),))
                window[row, server.name] = rate
                window[Row(f"{row.name}, server's CPU", CPU, ((KAFKA, 0.5),)), server.name] = cost
        return window

    def warm_both() -> Window:
        # A fetch carries far more than a produce request, so its code needs more bytes to warm.
        return measure(endpoint, count // 4, reads=3) | measure(broker, count // 4, reads=3)

    with servers() as (endpoint, broker), kafka_bench() as ask:
        yield from warmed(warm_both, 2 * scale.warm_seconds)
        for _ in range(rounds):
            for server in endpoint, broker:
                yield from each(measure(server, count))
        row = Row("Kafka's tools, server's peak memory", MEMORY, ((KAFKA, 0.1),))
        for server in endpoint, broker:
            yield row, server.name, peak_resident(server.process)


def long_polls(scale: Scale, rounds: int) -> Measured:
    # At full scale, a window holds a whole number of the polls of either length.
    seconds = scale.seconds * 10 / 3

    def measure(server: Server, wait_ms: int) -> Measured:
        row = Row(f"{scale.idle_consumers:,} idle consumers, {wait_ms:,} ms polls", CORE)

        def window() -> Window:
            before = server.processor_seconds()
            time.sleep(seconds)
            return {(row, server.name): (server.processor_seconds() - before) / seconds}

        with (
            server.turn() as topic,
            idle_consumers(server.address, topic, scale.idle_consumers, wait_ms),
        ):
            if server.name == KAFKA:
                yield from warmed(window, scale.warm_seconds)
            else:
                # The consumers' first commits are not part of being idle.
                time.sleep(2 * seconds)
            for _ in range(rounds):
                yield from each(window())

    with servers() as both:
        for wait_ms in 500, 5000:
            for server in both:
                yield from measure(server, wait_ms)


def recovery(scale: Scale, rounds: int) -> Measured:
    """Both recover the same cached files, of which nothing is known to have been synced. A broker
    recovers only while its JVM is cold, so its code for that is called in one that is kept."""
    row = Row("Recovery", BYTES, (("read", 0.7),))
    with tempfile.TemporaryDirectory() as home, kafka_bench() as ask:
        written = Path(home, "written")
        (records,) = ours(scale, "fill", written, scale.recovery_bytes)
        files = list(written.glob("*.log"))
        size = sum(path.stat().st_size for path in files)

        def linked(name: str) -> Path:
            directory = Path(home, name)
            directory.mkdir()
            for path in files:
                (directory / path.name).hardlink_to(path)
            return directory

        def kafka() -> Window:
            # An empty index shows whether its segment was read. A missing one would make Kafka
            # read the segment twice.
            indexes = [(theirs / path.name).with_suffix(".index") for path in files]
            for index in indexes:
                index.write_bytes(b"")
            os.sync()
            seconds, end_offset = map(float, ask("recover", theirs).split())
            assert end_offset == records, "Kafka kept every record"
            assert all(index.stat().st_size for index in indexes), "Kafka read every segment"
            return {(row, KAFKA): size / seconds}

        theirs = linked("kafka-0")
        yield from warmed(kafka, scale.warm_seconds)
        for _ in range(rounds):
            copy = linked("penstock-0")
            os.sync()
            for name, rate in zip([PENSTOCK, "read"], ours(scale, "recover", copy), strict=True):
                yield row, name, rate
            shutil.rmtree(copy)
            yield from each(kafka())


def compaction(scale: Scale, rounds: int) -> Measured:
    """Each compacts a cached copy of one changelog and syncs the result, which must have the same
    records. The broker's cleaner is called in a JVM that is kept."""
    row = Row("Compaction", BYTES, ((KAFKA, 2),))
    with tempfile.TemporaryDirectory() as home, kafka_bench() as ask:
        written, copy = Path(home, "written"), Path(home, "changes-0")
        expected = ours(scale, "changelog", written, scale.log_bytes // 2)
        size = sum(path.stat().st_size for path in written.glob("*.log"))

        def measure(name: str) -> Window:
            shutil.copytree(written, copy)
            os.sync()
            is_ours = name == PENSTOCK
            rate = (
                ours(scale, "compact", copy)[0] if is_ours else size / float(ask("compact", copy))
            )
            assert ours(scale, "census", copy) == expected, f"{name} left each key's last record"
            shutil.rmtree(copy)
            return {(row, name): rate}

        yield from warmed(lambda: measure(KAFKA), scale.warm_seconds)
        for _ in range(rounds):
            for name in PENSTOCK, KAFKA:
                yield from each(measure(name))


CASES: dict[str, Case] = {
    "log": log,
    "protocol": protocol,
    "tools": tools,
    "recovery": recovery,
    "compaction": compaction,
    "long-polls": long_polls,
}
