"""Consumer groups and idempotent producers, when a member or the server is killed."""

import json
import resource
import time

from broker import run_java
from confluent_kafka import Consumer, KafkaException, TopicPartition
from endpoint import EndpointCase, Lines

from harness import Process, decoded, eventually, records

PARTITIONS = 4
GROUP_TOOL = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
MEMBER = ("group.id=g", "auto.offset.reset=earliest", "enable.auto.commit=false")
# By default Java's client forgets its metadata when no server answers, and a leader that has done
# so may ask for a rebalance by itself.
PATIENT_MEMBER = (*MEMBER, "heartbeat.interval.ms=200", "metadata.recovery.strategy=none")
# The shortest that a broker allows, in place of 45 s.
MEMBER += ("session.timeout.ms=6000", "heartbeat.interval.ms=500")


def assigned(member: Lines) -> set[int]:
    latest = [line for line in member if line.startswith("assigned")][-1:]
    return {partition for line in latest for partition in json.loads(line.split(" ", 1)[1])}


def values(lines: list[str]) -> list[int]:
    return [int(line.split()[3]) for line in lines if line[0].isdigit()]


def commits(consumer: Consumer) -> bool:
    try:
        consumer.commit(offsets=[TopicPartition("t", 0, 1)], asynchronous=False)
    except KafkaException as refused:
        if refused.args[0].name() in ("UNKNOWN_MEMBER_ID", "ILLEGAL_GENERATION"):
            raise
        return False
    return True


class Groups(EndpointCase):
    def produce(self, numbers: range) -> None:
        self.kcat("-P", "-t", "t", "-K:", stdin="".join(f"k{it}:{it}\n" for it in numbers))

    def kill_and_restart(self, server: Process) -> Process:
        server.kill()
        server.wait()
        return self.serve()

    def tool(self, *arguments: object) -> list[list[str]]:
        """Returns the words of each line that `kafka-consumer-groups` prints."""
        output = run_java(GROUP_TOOL, "--bootstrap-server", self.address, *arguments)[0]
        return [line.split() for line in output.splitlines() if line.strip()]

    def test_live_members_go_on_after_a_kill_as_if_nothing_had_happened(self) -> None:
        server = self.serve("--partitions", PARTITIONS)
        members = [self.java_client("subscribe", "t", 0, *PATIENT_MEMBER) for _ in "12"]
        one, other = members
        eventually(lambda: len(assigned(one)) == len(assigned(other)) == PARTITIONS // 2)
        before = [len(member) for member in members]
        for end in (100, 200):
            server = self.kill_and_restart(server)
            self.produce(range(end - 100, end))
            eventually(lambda end=end: len(values(one + other)) >= end)
            eventually(lambda: one[-1] == other[-1] == "committed")
        # Several heartbeats go by, and any that was refused would start a rebalance.
        time.sleep(1)
        for member, start in zip(members, before, strict=True):
            self.assertEqual({line for line in member[start:] if line[0].isalpha()}, {"committed"})
        self.assertEqual(sorted(values(one + other)), list(range(200)))

    def test_a_group_reads_from_a_full_disk_and_is_stored_once_there_is_room(self) -> None:
        server = self.serve()
        self.produce(range(1))
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (0, -1))
        settings = {"auto.offset.reset": "earliest", "enable.auto.commit": False}
        consumer = Consumer({"bootstrap.servers": self.address, "group.id": "g", **settings})
        self.addCleanup(consumer.close)
        consumer.subscribe(["t"])
        self.assertEqual(consumer.poll(60).value(), b"0")
        eventually(lambda: "groups cannot be stored" in self.warnings())
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (-1, -1))
        log = self.root / "__penstock_offsets-0" / "groups"
        eventually(lambda: any(it.stat().st_size for it in log.glob("*.log")))
        member = consumer.memberid()
        self.kill_and_restart(server)
        # The first commit may only find that the old connection is gone.
        eventually(lambda: commits(consumer))
        self.assertEqual((consumer.memberid(), self.wire().committed("t")), (member, 1))

    def test_kafkas_tool_lists_describes_resets_and_deletes(self) -> None:
        server = self.serve()
        self.produce(range(10))
        member = self.java_client("subscribe", "t", 0, *PATIENT_MEMBER, "client.id=reader")
        eventually(lambda: len(values(member)) == 10 and member[-1] == "committed")
        self.assertEqual(self.wire().commit("t", 3, "idle"), 0)
        group = ("--group", "g")
        self.assertEqual(sorted(self.tool("--list")), [["g"], ["idle"]])
        self.assertEqual(self.tool("--list", "--state", "stable")[1:], [["g", "Stable"]])
        [_, offsets] = self.tool("--describe", *group)
        self.assertEqual(offsets[:6], ["g", "t", "0", "10", "10", "0"])
        [_, described] = self.tool("--describe", *group, "--members", "--verbose")
        self.assertLessEqual({"/127.0.0.1", "reader", "t:0"}, set(described))
        self.assertEqual(
            self.tool("--describe", *group, "--state")[1][-3:], ["range", "Stable", "1"]
        )
        delete_offsets = ("--delete-offsets", *group, "--topic", "t")
        self.assertIn("subscribed", str(self.tool(*delete_offsets)))
        self.assertIn("GroupNotEmptyException", str(self.tool("--delete", *group)))

        assert member.process.stdin
        member.process.stdin.close()
        self.finish(member)
        server = self.kill_and_restart(server)
        self.tool("--reset-offsets", *group, "--topic", "t", "--shift-by", -4, "--execute")
        self.assertEqual(self.wire().committed("t"), 6)
        self.tool(*delete_offsets)
        self.assertEqual(self.wire().committed("t"), -1)
        self.assertEqual(self.tool("--describe", *group, "--state")[-1][-2:], ["Empty", "0"])
        self.tool("--delete", *group)
        self.kill_and_restart(server)
        self.assertEqual(self.tool("--list"), [["idle"]])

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
