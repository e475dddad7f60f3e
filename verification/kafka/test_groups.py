"""Consumer groups and idempotent producers, when a member or the server is killed."""

import json
import time

from endpoint import EndpointCase, Lines

from harness import decoded, eventually, records

PARTITIONS = 4
MEMBER = ("group.id=g", "auto.offset.reset=earliest", "enable.auto.commit=false")
# The shortest that a broker allows, in place of 45 s.
MEMBER += ("session.timeout.ms=6000", "heartbeat.interval.ms=500")


def assigned(member: Lines) -> set[int]:
    latest = [line for line in member if line.startswith("assigned")][-1:]
    return {partition for line in latest for partition in json.loads(line.split(" ", 1)[1])}


def values(lines: list[str]) -> list[int]:
    return [int(line.split()[3]) for line in lines if line[0].isdigit()]


class Groups(EndpointCase):
    def produce(self, numbers: range) -> None:
        self.kcat("-P", "-t", "t", "-K:", stdin="".join(f"k{it}:{it}\n" for it in numbers))

    def test_two_share_the_partitions_and_one_takes_over(self) -> None:
        self.serve("--partitions", PARTITIONS)
        one, other = (self.java_client("subscribe", "t", 0, *MEMBER) for _ in "12")
        eventually(lambda: len(assigned(one)) == len(assigned(other)) == PARTITIONS // 2)
        self.assertEqual(assigned(one) | assigned(other), set(range(PARTITIONS)))
        self.produce(range(1000))
        eventually(lambda: len(values(one + other)) >= 1000 and one[-1] == other[-1] == "committed")
        self.assertTrue(values(one) and values(other))

        other.process.kill()
        self.produce(range(1000, 2000))
        eventually(lambda: len(values(one + other)) >= 2000)
        self.assertEqual(assigned(one), set(range(PARTITIONS)))
        self.assertEqual(sorted(values(one + other)), list(range(2000)))

    def test_a_killed_server_stores_each_record_once_and_keeps_its_commits(self) -> None:
        # With a sync before each answer, a kill is likely to find a batch stored and unanswered.
        options, count = ("--partitions", PARTITIONS, "--sync", "always"), 100_000
        server = self.serve(*options)
        first = self.java_client("subscribe", "t", 0, *MEMBER)
        producer = self.java_client("stream", "t", count)
        eventually(lambda: "committed" in first)
        for _ in range(8):
            self.assertIsNone(producer.process.poll())
            server.kill()
            server.wait()
            server = self.serve(*options)
            time.sleep(0.7)
        self.finish(producer)
        for partition in range(PARTITIONS):
            stored = [int(decoded(it["value"])) for it in records(self.root / f"t-{partition}")]
            self.assertEqual(stored, sorted(set(stored)))
            count -= len(stored)
        self.assertEqual(count, 0)

        eventually(lambda: len(set(values(first))) == 100_000 and first[-1] == "committed")
        committed: set[int] = set()
        for stretch in "\n".join(first).split("committed"):
            read = set(values(stretch.strip().splitlines()))
            self.assertFalse(read & committed)
            committed |= set(values(stretch.rsplit("refused", 1)[-1].strip().splitlines()))

        first.process.kill()
        server.kill()
        server.wait()
        self.serve(*options)
        self.produce(range(100_000, 100_100))
        second = self.java_client("subscribe", "t", 0, *MEMBER)
        eventually(lambda: len(values(second)) >= 100)
        self.assertEqual(sorted(values(second)), list(range(100_000, 100_100)))
