"""Kafka's performance tools, and a crowd of idle consumers."""

import os
import re
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from broker import run_java
from confluent_kafka import Consumer, TopicPartition
from endpoint import EndpointCase

from harness import Process, command, peak_resident, traced

TOOLS = "org.apache.kafka.tools"
IDLE = 1000
WAIT = os.environ.get("PENSTOCK_FETCH_WAIT_MS", "500")


def processor_seconds(process: Process) -> float:
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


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
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        server = self.serve()
        self.kcat("-P", "-t", "t", stdin="first\n")
        settings = {"bootstrap.servers": self.address, "fetch.wait.max.ms": WAIT}
        consumers = [Consumer({**settings, "group.id": f"g{it}"}) for it in range(IDLE)]
        try:
            for consumer in consumers:
                consumer.assign([TopicPartition("t", 0, 0)])
            self.assertEqual([it.poll(60).value() for it in consumers], [b"first"] * IDLE)
            # Until each has made its one automatic commit.
            time.sleep(6)
            before, seconds = processor_seconds(server), 5
            time.sleep(seconds)
            share = (processor_seconds(server) - before) / seconds
            self.kcat("-P", "-t", "t", stdin="second\n")
            self.assertEqual([it.poll(60).value() for it in consumers], [b"second"] * IDLE)
            print(f"{IDLE} idle: {share:.2%} of a core, {peak_resident(server) / 2**20:.1f} MiB")
            self.assertLess(peak_resident(server), 64 << 20)
        finally:
            with ThreadPoolExecutor(100) as pool:
                list(pool.map(Consumer.close, consumers))
