"""Kafka's performance tools, a crowd of idle consumers, and thousands of partitions."""

import os
import re
import signal
import threading
import time
from pathlib import Path

from broker import run_java
from confluent_kafka import Consumer, Producer, TopicPartition
from crowd import idle_consumers
from endpoint import EndpointCase

from harness import Process, command, eventually, peak_resident, traced

TOOLS = "org.apache.kafka.tools"
PER_TOPIC = 200


def threads_of(server: Process) -> int:
    return len(os.listdir(f"/proc/{server.pid}/task"))


def processor_seconds(server: Process) -> float:
    fields = Path(f"/proc/{server.pid}/stat").read_text().rsplit(")", 1)[1].split()
    user, system = map(int, fields[11:13])
    return (user + system) / os.sysconf("SC_CLK_TCK")


class Load(EndpointCase):
    def test_the_performance_tools_run_and_fetches_leave_by_sendfile(self) -> None:
        trace = self.scratch / "trace"
        strace = ["strace", "-ff", "--seccomp-bpf", "-e", "trace=sendfile", "-o", str(trace)]
        serve = command("serve", self.root, "--kafka", self.address)
        self.addCleanup(os.kill, traced(self.listening([*strace, *serve])[0].pid), signal.SIGKILL)
        words = "--topic t --num-records 200000 --record-size 100 --throughput -1"
        words += f" --producer-props bootstrap.servers={self.address}"
        self.assertIn(
            "200000 records sent", run_java(f"{TOOLS}.ProducerPerformance", *words.split())[0]
        )
        words = f"--topic t --messages 200000 --bootstrap-server {self.address}"
        report = run_java(f"{TOOLS}.ConsumerPerformance", *words.split())[0]
        self.assertEqual(report.splitlines()[-1].split(", ")[4], "200000")

        text = "".join(path.read_text() for path in self.scratch.glob("trace.*"))
        sent = sum(map(int, re.findall(r"^sendfile.* = (\d+)$", text, re.MULTILINE)))
        self.assertGreaterEqual(sent, (self.root / "t-0" / f"{0:020}.log").stat().st_size)

    def test_1000_idle_consumers_take_little_and_all_wake(self) -> None:
        server = self.serve()
        with idle_consumers(self.address, "t", 1000):
            # Until each has made its one automatic commit.
            time.sleep(6)
        self.assertLess(peak_resident(server), 64 << 20)


class Partitions(EndpointCase):
    """The root is in memory, since a disk can take minutes just to remove so many files."""

    def serve_in_memory(self, *through: str) -> Process:
        self.root.mkdir()
        mount = f'mount -t tmpfs none "{self.root}" && exec "$@"'
        private = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
        return self.serve(through=[*private, *through])

    def use(self, count: int) -> None:
        """Writes to, reads and commits each of that many partitions."""
        topics = [f"t{number}" for number in range(count // PER_TOPIC)]
        client = self.wire()
        for topic in topics:
            self.assertEqual(client.create(topic, PER_TOPIC), 0)
        self.produce_to_each(topics)
        self.read_and_commit(
            [TopicPartition(topic, index, 0) for topic in topics for index in range(PER_TOPIC)]
        )

    def test_2000_work_with_1024_descriptors(self) -> None:
        server = self.serve_in_memory("prlimit", "--nofile=1024:1024")
        self.use(2000)
        self.stop(server)
        self.assertEqual(self.warnings(), "")

    def test_10000_take_at_most_40_threads_and_idle_under_a_hundredth_of_a_core(self) -> None:
        server = self.serve_in_memory()
        counts, is_over = [], threading.Event()

        def count_threads() -> None:
            while not is_over.wait(0.01):
                counts.append(threads_of(server))

        counter = threading.Thread(target=count_threads, daemon=True)
        counter.start()
        self.addCleanup(is_over.set)
        self.use(10_000)
        is_over.set()
        counter.join()
        self.assertLessEqual(max(counts), 40)

        def is_idle() -> bool:
            before = processor_seconds(server)
            time.sleep(3)
            return processor_seconds(server) - before < 0.03

        # The last syncs may still be under way.
        eventually(is_idle, 60)
        self.stop(server)
        self.assertEqual(self.warnings(), "")

    def produce_to_each(self, topics: list[str]) -> None:
        """Each topic has a producer of its own, so that many logs are opened at once."""
        settings = {"bootstrap.servers": self.address, "enable.idempotence": True}
        producers = {topic: Producer(settings) for topic in topics}
        for topic, producer in producers.items():
            for index in range(PER_TOPIC):
                producer.produce(topic, f"{topic}-{index}", partition=index)
        self.assertEqual(sum(producer.flush(300) for producer in producers.values()), 0)

    def read_and_commit(self, partitions: list[TopicPartition]) -> None:
        settings = {"bootstrap.servers": self.address, "enable.auto.commit": False}
        consumer = Consumer({**settings, "group.id": "g"})
        consumer.assign(partitions)
        read = consumer.consume(len(partitions), 300)
        self.assertEqual(
            {(it.topic(), it.partition(), it.value().decode()) for it in read},
            {(it.topic, it.partition, f"{it.topic}-{it.partition}") for it in partitions},
        )
        consumer.commit(asynchronous=False)
        self.assertEqual({it.offset for it in consumer.committed(partitions, 60)}, {1})
        consumer.close()
