"""One real KRaft node on loopback, and Kafka's Java programs."""

import os
import re
import socket
import subprocess
from pathlib import Path

from harness import Process, eventually, free_port

# These tell what the broker recovers, and how long that takes.
LOGGERS = [
    f"-Dorg.slf4j.simpleLogger.log.{name}=info"
    for name in ("kafka.log.LogManager", "org.apache.kafka.storage.internals.log.LogLoader")
]


def java(*arguments: object, tuned: bool = False) -> list[str]:
    """A short run is better off without the optimising compiler, unless it is `tuned`."""
    options = [] if tuned else ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    options += ["-Xmx1g", "-Dfile.encoding=UTF-8", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return ["java", *options, "-cp", os.environ["KAFKA_CLASSPATH"], *map(str, arguments)]


def run_java(*arguments: object) -> tuple[str, str]:
    """Returns the output and the complaints of a program that must succeed."""
    done = subprocess.run(java(*arguments), capture_output=True, text=True, timeout=300)
    if done.returncode != 0:
        raise AssertionError(f"{arguments} failed: {done.stderr[-4000:]}")
    return done.stdout, done.stderr


class Broker:
    """Formats `home/data` once. As a context, it runs and then shuts down cleanly."""

    def __init__(self, home: Path, *settings: str, tuned: bool = False) -> None:
        self.port, controller = free_port(), free_port()
        self.address, self.data, self.tuned = f"127.0.0.1:{self.port}", home / "data", tuned
        self.properties, self.output = home / "broker.properties", home / "broker.out"
        lines = [
            "process.roles=broker,controller",
            "node.id=1",
            f"controller.quorum.voters=1@127.0.0.1:{controller}",
            f"listeners=PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{controller}",
            "controller.listener.names=CONTROLLER",
            f"log.dirs={self.data}",
            "offsets.topic.replication.factor=1",
            "offsets.topic.num.partitions=1",
            "transaction.state.log.replication.factor=1",
            "transaction.state.log.min.isr=1",
            "transaction.state.log.num.partitions=1",
            "group.initial.rebalance.delay.ms=0",
        ]
        self.properties.write_text("\n".join([*lines, *settings]))
        cluster = "cGVuc3RvY2stY2x1c3Rlcg"
        run_java("kafka.tools.StorageTool", "format", "-t", cluster, "-c", self.properties)

    def __enter__(self) -> Process:
        with open(self.output, "ab") as output:
            words = java(*LOGGERS, "kafka.Kafka", self.properties, tuned=self.tuned)
            self.process = subprocess.Popen(words, stdout=output, stderr=output)
        try:
            eventually(self.is_up)
        except AssertionError:
            self.process.kill()
            raise
        return self.process

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        try:
            self.process.wait(90)
        finally:
            self.process.kill()

    def wait_to_say(self, pattern: str) -> str:
        """Returns the pattern's group."""
        eventually(lambda: re.search(pattern, self.output.read_text()), 600)
        return str(re.findall(pattern, self.output.read_text())[0])

    def is_up(self) -> bool:
        if self.process.poll() is not None:
            raise AssertionError(self.output.read_text()[-4000:])
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
