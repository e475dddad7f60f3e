"""Kafka Streams' word count, a windowed count and a table join, with default settings."""

import random
import shutil
import subprocess
import time
from collections import Counter

from broker import java
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)
from endpoint import EndpointCase, Lines

from harness import eventually, records

APPLICATIONS = ("words", "windows", "join")
INPUTS = ("lines", "clicks", "names", "towns")
PARTITIONS = 2
MINUTE = 60_000


class Inputs:
    """Writes to the input topics, and works out what each application must make of that."""

    def __init__(self, settings: dict[str, object]) -> None:
        self.producer = Producer({**settings, "enable.idempotence": True})
        self.random = random.Random(20)
        self.first_window = int(time.time() * 1000) // MINUTE * MINUTE - 10 * MINUTE
        self.words: Counter[str] = Counter()
        self.clicks: Counter[str] = Counter()
        self.tables: dict[str, dict[str, str | None]] = {"names": {}, "towns": {}}

    def write(self, count: int) -> None:
        for _ in range(count):
            words = [f"w{self.random.randrange(100)}" for _ in range(10)]
            self.words.update(words)
            self.producer.produce("lines", " ".join(words))

            user, minute = f"u{self.random.randrange(30)}", self.random.randrange(5)
            window = self.first_window + minute * MINUTE
            self.clicks[f"{user}@{window}"] += 1
            clicked = window + self.random.randrange(MINUTE)
            self.producer.produce("clicks", "click", user, timestamp=clicked)

            for topic, table in self.tables.items():
                number = self.random.randrange(1000)
                # Streams keeps a joined row whose two sides are both deleted between two commits.
                is_deleted = topic == "towns" and number < 200
                table[user] = None if is_deleted else f"{topic}{number}"
                self.producer.produce(topic, table[user], user)
        assert self.producer.flush(90) == 0

    def results(self) -> set[str]:
        names, towns = self.tables["names"], self.tables["towns"]
        return {
            *(f"words {word} {count}" for word, count in self.words.items()),
            *(f"windows {window} {count}" for window, count in self.clicks.items()),
            *(f"join {it} {names[it]}/{towns[it]}" for it in names if names[it] and towns[it]),
        }

    def state(self) -> set[str]:
        rows = [(name, *row) for name, table in self.tables.items() for row in table.items()]
        return self.results() | {f"{name} {key} {value}" for name, key, value in rows if value}


class Streams(EndpointCase):
    """Streams is slow to start, so one test has all the steps.

    Its default is to process each record at least once, but only an application that fails or loses
    its place in its group repeats any. Neither may happen here, so every count is exact.
    """

    def test_they_survive_a_kill_and_restore_from_compacted_changelogs(self) -> None:
        self.server = self.serve()
        # The test's own clients would complain of each kill.
        settings = {"bootstrap.servers": self.address, "log_level": 0}
        self.admin = AdminClient(settings)
        topics = [*INPUTS, *(f"{name}-out" for name in APPLICATIONS)]
        for made in self.admin.create_topics([NewTopic(it, PARTITIONS) for it in topics]).values():
            made.result(60)
        self.inputs = Inputs(settings)
        state = self.scratch / "state"
        with open(self.scratch / "complaints", "ab") as complaints:
            words, pipe = java("StreamsPeer", self.address, state), subprocess.PIPE
            self.peer = Lines(self.spawn(words, stdin=pipe, stdout=pipe, stderr=complaints))

        self.tell("start")
        self.inputs.write(500)
        self.stop_when_done()

        # The kill finds the applications in their groups, and at work on what was just written.
        self.tell("start")
        self.wait_for_state()
        self.inputs.write(3000)
        self.kill_and_restart()
        self.inputs.write(500)
        self.stop_when_done()

        self.compact_changelogs()
        self.delete_inputs()
        self.kill_and_restart()
        shutil.rmtree(state)
        self.tell("start")
        self.wait_for_state()
        self.inputs.write(500)
        self.stop_when_done()

    def tell(self, command: str) -> set[str]:
        """Returns the lines of the answer."""
        process = self.peer.process
        assert process.stdin
        self.peer.clear()
        process.stdin.write(f"{command}\n".encode())
        process.stdin.flush()
        eventually(lambda: "done" in self.peer or process.poll() is not None, 120)
        self.assertIsNone(process.poll(), (self.scratch / "complaints").read_text()[-4000:])
        return set(self.peer) - {"done"}

    def kill_and_restart(self) -> None:
        self.server.kill()
        self.server.wait()
        self.server = self.serve()

    def wait_for_state(self, *ignored: str) -> None:
        """Waits until the stores hold just what they must, apart from lines that begin so."""

        def differences() -> set[str]:
            lines = self.tell("show") ^ self.inputs.state()
            return {line for line in lines if not line.startswith(ignored)}

        deadline = time.monotonic() + 120
        while (wrong := differences()) and time.monotonic() < deadline:
            time.sleep(0.2)
        self.assertEqual(wrong, set(), (self.scratch / "complaints").read_text()[-4000:])

    def stop_when_done(self) -> None:
        """An application writes its results when it commits, at the latest as it stops."""
        # The join, too, sees the changes to its tables only then.
        self.wait_for_state("join ")
        self.tell("stop")
        results = set()
        for name in APPLICATIONS:
            lines = self.kcat("-C", "-e", "-q", "-Z", "-t", f"{name}-out", "-f", "%k %s\\n")
            last = dict(line.split() for line in lines)
            results |= {f"{name} {key} {value}" for key, value in last.items() if value != "NULL"}
        self.assertEqual(results, self.inputs.results())

    def compact_changelogs(self) -> None:
        logs = sorted(self.root.glob("*-changelog-*"))
        topics = {log.name.rsplit("-", 1)[0] for log in logs}
        self.assertLessEqual({f"{name}-state-changelog" for name in APPLICATIONS}, topics)
        keys = {log: [record["key"] for record in records(log)] for log in logs}
        for log, written in keys.items():
            self.assertLess(len(set(written)), len(written), log)

        lag = ConfigEntry("max.compaction.lag.ms", "1", incremental_operation=AlterConfigOpType.SET)
        changes = [ConfigResource("topic", it, incremental_configs=[lag]) for it in topics]
        for altered in self.admin.incremental_alter_configs(changes).values():
            altered.result(60)
        for log, written in keys.items():
            eventually(lambda: sorted(it["key"] for it in records(log)) == sorted(set(written)))  # noqa: B023

    def delete_inputs(self) -> None:
        """Then nothing but the changelogs can bring the state back."""
        topics = [*INPUTS, *(it.name[:-2] for it in self.root.glob("*-repartition-0"))]
        ends = [TopicPartition(it, index, -1) for it in topics for index in range(PARTITIONS)]
        for deleted in self.admin.delete_records(ends).values():
            deleted.result(60)
        self.assertEqual(self.kcat("-C", "-e", "-q", "-t", "lines"), [])
