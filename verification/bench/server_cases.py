"""The log and its Kafka endpoint, beside a real broker and the limits."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from broker import Broker, java
from crowd import idle_consumers
from figures import BYTES, CORE, PENSTOCK, Case, Measured, Row, Scale, Unit, ours, output, peers

from harness import Process, command, free_port, peak_resident

KAFKA = "Kafka"
TOOLS = "org.apache.kafka.tools"
TOOL_RECORD = 1024
CPU = Unit("s/GB", 1e-9, less_is_better=True)
MEMORY = Unit("MiB", 1 << 20, less_is_better=True)


class Server(NamedTuple):
    name: str
    address: str
    process: Process

    def processor_seconds(self) -> float:
        # Unlike the figures in /proc, this clock is exact and counts threads that have ended.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def delete(self, topic: str) -> None:
        words = "--bootstrap-server", self.address, "--delete", "--topic", topic
        output(*java(f"{TOOLS}.TopicCommand", *words))


@contextmanager
def servers() -> Iterator[list[Server]]:
    """Penstock's endpoint and a broker. Each is idle while the other is measured."""
    with tempfile.TemporaryDirectory() as home:
        address = f"127.0.0.1:{free_port()}"
        # The kernel then sizes the broker's socket buffers, as it does the endpoint's.
        sockets = (f"socket.{way}.buffer.bytes=-1" for way in ("send", "receive"))
        broker = Broker(Path(home), "log.segment.delete.delay.ms=0", *sockets, tuned=True)
        with subprocess.Popen(command("serve", Path(home, "root"), "--kafka", address)) as endpoint:
            try:
                with broker as process:
                    yield [
                        Server(PENSTOCK, address, endpoint),
                        Server(KAFKA, broker.address, process),
                    ]
            finally:
                endpoint.terminate()


def log(scale: Scale, rounds: int) -> Measured:
    append = Row("Append", BYTES, (("write", 0.85),))
    fetch = Row("Cached fetch", BYTES, (("sendfile", 0.9),))
    for _ in range(rounds):
        for row, case, names in [
            (append, "append", ["write"]),
            (fetch, "fetch", ["sendfile", "the same, polled and checked"]),
        ]:
            rates = ours(scale, case, scale.log_bytes)
            for name, rate in zip([PENSTOCK, *names], rates, strict=True):
                yield row, name, rate


def protocol(scale: Scale, rounds: int) -> Measured:
    rows = Row("Append by Kafka's protocol", BYTES), Row("Fetch by Kafka's protocol", BYTES)
    with servers() as both:
        # The first round is for the JIT compiler.
        for number in range(rounds + 1):
            for server in both:
                rates = peers(scale, "client", server.address, f"t{number}", scale.log_bytes)
                server.delete(f"t{number}")
                for row, rate in zip(rows, rates, strict=True):
                    if number > 0:
                        yield row, server.name, rate


def produce(address: str, topic: str, count: int) -> float:
    words = f"--topic {topic} --num-records {count} --record-size {TOOL_RECORD} --throughput -1"
    words += f" --producer-props bootstrap.servers={address}"
    last = output(*java(f"{TOOLS}.ProducerPerformance", *words.split(), tuned=True)).splitlines()[
        -1
    ]
    assert last.startswith(f"{count} records sent, "), last
    return float(last.split()[3])


def consume(address: str, topic: str, count: int) -> float:
    words = f"--topic {topic} --messages {count} --bootstrap-server {address}"
    last = output(*java(f"{TOOLS}.ConsumerPerformance", *words.split(), tuned=True)).splitlines()[
        -1
    ]
    fields = last.split(", ")
    assert int(fields[4]) == count, last
    # The rate after joining the group.
    return float(fields[9])


def tools(scale: Scale, rounds: int) -> Measured:
    count = scale.log_bytes // TOOL_RECORD
    with servers() as both:
        for number in range(rounds + 1):
            for server in both:
                for name, tool in ("producer", produce), ("consumer", consume):
                    before = server.processor_seconds()
                    rate = tool(server.address, f"t{number}", count) * TOOL_RECORD
                    cost = (server.processor_seconds() - before) / (count * TOOL_RECORD)
                    if number > 0:
                        row = Row(f"Kafka's {name} tool", BYTES, ((KAFKA, 1),))
                        yield row, server.name, rate
                        yield (
                            Row(f"{row.name}, server's CPU", CPU, ((KAFKA, 0.5),)),
                            server.name,
                            cost,
                        )
                server.delete(f"t{number}")
        row = Row("Kafka's tools, server's peak memory", MEMORY, ((KAFKA, 0.1),))
        yield from ((row, server.name, peak_resident(server.process)) for server in both)


def long_polls(scale: Scale, rounds: int) -> Measured:
    with servers() as both:
        for wait in 500, 5000:
            row = Row(f"{scale.idle_consumers:,} idle consumers, {wait:,} ms polls", CORE)
            seconds = scale.seconds * 10 / 3
            for server in both:
                with idle_consumers(server.address, f"t{wait}", scale.idle_consumers, wait):
                    time.sleep(3 * seconds)
                    for _ in range(rounds):
                        before = server.processor_seconds()
                        time.sleep(seconds)
                        yield row, server.name, (server.processor_seconds() - before) / seconds


def recovery(scale: Scale, rounds: int) -> Measured:
    """Both recover the same cached files, of which nothing is known to have been synced."""
    row = Row("Recovery", BYTES, (("read", 0.7),))
    with tempfile.TemporaryDirectory() as home:
        broker = Broker(Path(home), tuned=True)
        with broker as process:
            peers(scale, "client", broker.address, "t", scale.recovery_bytes)
            process.kill()
        files = sorted((broker.data / "t-0").glob("*.log"))
        size, copy = sum(path.stat().st_size for path in files), Path(home, "t-0")
        for _ in range(rounds):
            copy.mkdir()
            for path in files:
                (copy / path.name).hardlink_to(path)
            os.sync()
            for name, rate in zip([PENSTOCK, "read"], ours(scale, "recover", copy), strict=True):
                yield row, name, rate
            shutil.rmtree(copy)

            (broker.data / "recovery-point-offset-checkpoint").unlink(missing_ok=True)
            broker.output.unlink()
            with broker as process:
                said = broker.wait_to_say(r"Loaded \d+ logs in (\d+)ms")
                process.kill()
            recovered = re.findall(
                r"Recovering unflushed segment.* for t-0", broker.output.read_text()
            )
            assert len(recovered) == len(files), "the broker read every segment"
            yield row, KAFKA, size / (int(said) / 1000)


CASES: dict[str, Case] = {
    "log": log,
    "protocol": protocol,
    "tools": tools,
    "recovery": recovery,
    "long-polls": long_polls,
}
