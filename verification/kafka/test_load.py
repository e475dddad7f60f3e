"""Kafka's performance tools, and a crowd of idle consumers."""

import os
import re
import signal
import time

from broker import run_java
from crowd import idle_consumers
from endpoint import EndpointCase

from harness import command, peak_resident, traced

TOOLS = "org.apache.kafka.tools"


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
