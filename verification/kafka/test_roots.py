"""A broker and the endpoint take turns on one root, as the manual says that they can."""

import hashlib
import re
import subprocess
import time
from pathlib import Path

from admin_wire import alter
from broker import Broker, java
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from endpoint import EndpointCase

from harness import eventually, penstock, records


def digests(root: Path) -> dict[Path, bytes]:
    """Of the files in which the broker keeps its own state."""
    files = [path for path in root.glob("__[ct]*/*") if path.is_file()]
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def has_coordinator(consumer: Consumer, partition: TopicPartition) -> bool:
    """A broker that has just started takes a moment to load its groups."""
    try:
        consumer.committed([partition], 60)
    except KafkaException:
        return False
    return True


class Roots(EndpointCase):
    """A broker is slow to start, so one test has all the steps."""

    def test_a_broker_and_the_endpoint_take_turns(self) -> None:
        self.broker = Broker(self.scratch, "log.retention.ms=-1")
        self.root = self.broker.data
        self.settings = {"bootstrap.servers": self.broker.address}
        with self.broker:
            self.fill_the_broker()
        # Each start raises the leader epoch of a partition, whether or not records follow.
        with self.broker:
            self.assertEqual(self.consume("kept", "g"), [])
        self.serve_with_retention()
        self.append_to_the_brokers_partition()
        self.move_a_log_in()
        # This is what a crash leaves of a topic that was being made.
        draft = self.root / "created-0.0-delete"
        draft.mkdir()
        (draft / f"{0:020}.log").touch()

        with self.broker:
            admin = AdminClient(self.settings)
            topics = set(admin.list_topics(timeout=60).topics)
            self.assertEqual({it for it in topics if it[0] != "_"}, {"kept", "old", "moved"})
            self.assertEqual(self.consume("moved", "other"), ["one", "two"])
            self.assertEqual(self.consume("old", "other"), [])
            self.assertEqual(self.consume("kept", "g"), ["c", "d"])
            self.assertEqual(self.consume("kept", "g"), [])
            groups = admin.list_consumer_groups(request_timeout=60).result().valid
            self.assertLessEqual({"g", "early"}, {group.group_id for group in groups})
        self.assertNotRegex(self.broker.output.read_text(), "(?i)corrupt|invalid")

        # The broker has set aside what it does not know, and the endpoint takes its commits back.
        self.assertEqual(len(list(self.root.glob("__penstock_offsets-0.*-stray"))), 1)
        self.serve()
        self.assertEqual(self.wire().committed("kept"), 1)

        words = java("kafka.Kafka", self.broker.properties)
        refused = subprocess.run(words, capture_output=True, text=True, timeout=120)
        self.assertIn("Failed to acquire lock", refused.stdout + refused.stderr)

    def fill_the_broker(self) -> None:
        admin = AdminClient(self.settings)
        topics = [NewTopic(name, 1, 1) for name in ("kept", "old", "moved")]
        for created in admin.create_topics(topics).values():
            created.result(60)
        producer = Producer({**self.settings, "transactional.id": "writer"})
        producer.init_transactions(60)
        producer = Producer(self.settings)
        producer.produce("old", b"expired")
        # The endpoint's retention will spare only these.
        later = int(time.time() + 1800) * 1000
        for value in (b"a", b"b"):
            producer.produce("kept", value, timestamp=later)
        self.assertEqual(producer.flush(60), 0)
        self.assertEqual(self.consume("kept", "g"), ["a", "b"])
        self.assertEqual(self.consume("old", "early"), ["expired"])

    def consume(self, topic: str, group: str) -> list[str]:
        """Reads from the group's commit to the end, where it commits."""
        settings = {"group.id": group, "auto.offset.reset": "earliest"}
        consumer = Consumer({**self.settings, **settings, "enable.partition.eof": True})
        partition = TopicPartition(topic, 0)
        eventually(lambda: has_coordinator(consumer, partition))
        consumer.assign([partition])
        values = []
        while (message := consumer.poll(60)) is not None and not message.error():
            values.append(message.value().decode())
        consumer.close()
        self.assertIn("_PARTITION_EOF", str(message is not None and message.error()))
        return values

    def move_a_log_in(self) -> None:
        """The manual's steps. The broker has made the topic, and is stopped."""
        ours = self.scratch / "topics" / "moved-0"
        penstock("log", "append", ours, stdin=b"one\ntwo\n")
        manual = Path("docs/kafka.md").read_text()
        blocks = re.findall(r"```text\n(.*?)```", manual, re.DOTALL)
        [steps] = [block for block in blocks if "partition.metadata" in block]
        script = steps.replace("/var/lib/kafka", str(self.root)).replace("readings", "moved")
        self.assertNotIn("/var/", script)
        subprocess.run(["sh", "-ec", script], cwd=self.scratch, check=True, timeout=60)

    def serve_with_retention(self) -> None:
        before = digests(self.root)
        names = {path.parent.name for path in before}
        self.assertEqual(len(names), 3, names)
        server = self.serve("--retention", "1s")
        everything = ("-G", "all", "-e", "-X", "auto.offset.reset=earliest", "^.*")
        self.assertLessEqual({"a", "b"}, set(self.kcat(*everything)))
        self.assertEqual(self.wire().commit("kept", 1), 0)
        # The broker must not mind the files that this adds to its partition.
        self.assertEqual(alter(self.wire(), "kept", {"retention.ms": "-1"}), 0)
        self.stop(server)
        self.assertEqual(records(self.root / "old-0"), [])
        self.assertEqual(digests(self.root), before)

    def append_to_the_brokers_partition(self) -> None:
        """After a batch with a stale epoch, a broker makes a group read again at each start."""
        partition = self.root / "kept-0"
        epoch = int((partition / "leader-epoch-checkpoint").read_text().split()[-2])
        self.assertGreater(epoch, 0)
        segment = max(partition.glob("*.log"))
        size = segment.stat().st_size
        penstock("log", "append", partition, stdin=b"c\nd\n")
        self.assertEqual(int.from_bytes(segment.read_bytes()[size + 12 : size + 16]), epoch)
