"""A broker's files with committed, aborted and open transactions, in a leader epoch above 0."""

import os
import time
from pathlib import Path

from broker import Broker, run_java
from confluent_kafka import Consumer
from endpoint import EndpointCase
from peers import GO_CLIENTS, assert_same_answers, run_go

from harness import eventually

TOPIC = "transactions"
# In each of two partitions, and the plain records in a third too.
COMMITTED = sorted(["committed"] * 6 * 2 + ["plain"] * 4 * 3)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Isolation(EndpointCase):
    """A broker is slow to start, so one test has all the steps."""

    def test_every_client_reads_only_what_was_committed(self) -> None:
        broker = Broker(self.scratch, "log.retention.ms=-1")
        with broker:
            run_java("TransactionScript", broker.port, "create")
        # This start raises the leader epoch.
        with broker:
            run_java("TransactionScript", broker.port, "write")
            theirs = run_java("TransactionScript", broker.port, "read")[0]
        self.root = broker.data
        segment = self.root / f"{TOPIC}-0" / f"{0:020}.log"
        self.assertGreater(int.from_bytes(segment.read_bytes()[12:16]), 0)
        self.server = self.serve()
        assert_same_answers(run_java("TransactionScript", self.port, "read")[0], theirs, 700)

        self.assertEqual(sorted(self.kcat("-C", "-e", "-t", TOPIC)), COMMITTED)
        self.read_with_java()
        self.read_with_librdkafka()
        for client in GO_CLIENTS:
            read = run_go(client, self.address, "consume", TOPIC, client, 10)
            read += run_go(client, self.address, "consume", TOPIC, client, len(COMMITTED) - 10)
            self.assertEqual(sorted(read), COMMITTED, client)
        self.assertEqual(self.warnings(), "")

    def read_with_java(self) -> None:
        settings = ("group.id=j", "auto.offset.reset=earliest", "isolation.level=read_committed")
        member = self.java_client("subscribe", TOPIC, 0, *settings)

        def values() -> list[str]:
            return sorted(line.split()[2] for line in member if line[0].isdigit())

        eventually(lambda: len(values()) >= len(COMMITTED))
        assert member.process.stdin
        member.process.stdin.close()
        self.finish(member)
        self.assertEqual(values(), COMMITTED)

    def read_with_librdkafka(self) -> None:
        """The second consumer resumes from commits that name the batches' leader epoch."""
        settings = {"bootstrap.servers": self.address, "auto.offset.reset": "earliest"}
        read = []
        for count in (10, len(COMMITTED) - 10):
            # Its own commit on closing may pass records that it has not returned, on a broker too.
            consumer = Consumer({**settings, "group.id": "python", "enable.auto.commit": False})
            consumer.subscribe([TOPIC])
            for _ in range(count):
                message = consumer.poll(60)
                read.append(message.value().decode())
                consumer.commit(message, asynchronous=False)
            if len(read) == len(COMMITTED):
                self.wait_at_an_open_transaction(consumer)
            consumer.close()
        self.assertEqual(sorted(read), COMMITTED)

    def wait_at_an_open_transaction(self, consumer: Consumer) -> None:
        before, start = cpu_seconds(self.server.pid), time.monotonic()
        self.assertIsNone(consumer.poll(2))
        self.assertLess(cpu_seconds(self.server.pid) - before, (time.monotonic() - start) / 20)
