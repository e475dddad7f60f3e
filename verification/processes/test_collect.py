"""A gateway and a forwarder that are killed, and Kafka clients of the copy."""

import random
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import Case, Process, command, eventually, free_port, penstock

KILLS = 20


def lines(start: int, count: int) -> bytes:
    return b"".join(b"reading %d\n" % number for number in range(start, start + count))


class Collect(Case):
    def setUp(self) -> None:
        super().setUp()
        self.scratch = self.scratch.resolve()
        self.root, self.log = self.scratch / "root", self.scratch / "log"
        self.url, self.kafka = f"tcp://127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self.forward = ("log", "forward", self.log, "--to", self.url, "--name", "d")

    def gateway(self, *options: object) -> Process:
        words = command("serve", self.root, "--collect", "--listen", self.url, *options)
        return self.listening([*words, "--kafka", self.kafka])[0]

    def kcat(self, *options: str) -> list[str]:
        return ["kcat", "-b", self.kafka, *options]

    def consume(self) -> bytes:
        words = self.kcat("-C", "-t", "d", "-e", "-q", "-X", "check.crcs=true")
        return subprocess.check_output(words, timeout=60)

    def append_until(self, is_done: threading.Event) -> bytes:
        """Each append is a process of its own, which often starts while the forwarder deletes."""
        count = 1
        while not is_done.is_set():
            penstock("log", "append", self.log, "--batch-bytes", 200, stdin=lines(count, 500))
            count += 500
        return lines(0, count)

    def test_each_record_arrives_once_whichever_side_is_killed(self) -> None:
        penstock("log", "append", self.log, stdin=lines(0, 1))
        starts = [
            lambda: self.gateway("--segment-bytes", "64KiB"),
            lambda: self.spawn(command(*self.forward, "--follow"), stderr=subprocess.DEVNULL),
        ]
        running = [start() for start in starts]
        eventually((self.root / "d-0").exists)
        is_done, chance = threading.Event(), random.Random(1)
        with ThreadPoolExecutor() as pool:
            appended = pool.submit(self.append_until, is_done)
            try:
                for side in chance.sample([0, 1] * KILLS, 2 * KILLS):
                    time.sleep(chance.choice([0.005, 0.02, 0.1, 0.6]) * chance.random())
                    self.assertIsNone(running[side].poll())
                    running[side].kill()
                    running[side].wait()
                    running[side] = starts[side]()
            finally:
                is_done.set()
        eventually(self.is_empty)
        self.assertTrue(self.consume() == appended.result())
        penstock("log", "verify", self.root)

    def is_empty(self) -> bool:
        """A reader fails if the forwarder's deleting overtakes it."""
        done = subprocess.run(command("log", "read", self.log), capture_output=True, timeout=60)
        return (done.returncode, done.stdout) == (0, b"")

    def test_a_kill_or_a_failure_at_any_sync_loses_and_repeats_nothing(self) -> None:
        """Each round makes a copy and then meets a replaced device, which rewrites the sidecar."""
        for fault in "signal=KILL", "error=EIO":
            for call in "fsync", "fdatasync":
                nth = 1
                while self.collect_despite(call, fault, nth):
                    nth += 1
                self.assertGreater(nth, 3)

    def collect_despite(self, call: str, fault: str, nth: int) -> bool:
        """Returns whether the fault came about. strace counts the calls of each thread."""
        name = f"{call}.{fault[:5]}.{nth}"
        root, trace = self.scratch / name, self.scratch / "trace"
        serve = command("serve", root, "--collect", "--listen", self.url)
        gateway, _ = self.listening(serve)
        inject = ("-e", f"trace={call}", "-e", f"inject={call}:{fault}:when={nth}")
        words = ["strace", "-f", "-o", str(trace), *inject, "-p", str(gateway.pid)]
        tracer = self.spawn(words, stderr=subprocess.PIPE)
        assert tracer.stderr
        self.assertIn(b"attached", tracer.stderr.readline())
        for index in range(2):
            log = self.scratch / f"{name}.{index}"
            penstock("log", "append", log, "--batch-bytes", 200, stdin=lines(100 * index, 100))
            words = command("log", "forward", log, "--to", self.url, "--name", "d")
            forwarder = self.spawn(words, stderr=subprocess.DEVNULL)
            while forwarder.poll() is None:
                if gateway.poll() is not None:
                    gateway, _ = self.listening(serve)
                time.sleep(0.005)
            self.assertEqual(forwarder.returncode, 0, name)
        gateway.kill()
        gateway.wait()
        tracer.wait(10)
        self.assertEqual(penstock("log", "read", root / "d-0"), lines(0, 200), name)
        # The last kill is the one above, so a planted one shows as a call that never returned.
        return bool(re.search(r"INJECTED|= \?", trace.read_text()))

    def test_nothing_is_acknowledged_while_the_copy_cannot_be_synced(self) -> None:
        segment = self.root / "d-0" / f"{0:020}.log"
        penstock("log", "append", self.log, stdin=lines(0, 1))
        gateway = self.gateway()
        self.spawn(command(*self.forward, "--follow"), stderr=subprocess.DEVNULL)
        eventually(self.is_empty)
        inject = ("-P", str(segment), "-e", "inject=fdatasync:error=EIO", "-o", "/dev/null")
        tracer = self.spawn(
            ["strace", "-f", *inject, "-p", str(gateway.pid)], stderr=subprocess.PIPE
        )
        assert tracer.stderr
        self.assertIn(b"attached", tracer.stderr.readline())
        penstock("log", "append", self.log, stdin=lines(1, 1))
        eventually(lambda: penstock("log", "read", segment.parent) == lines(0, 2))
        # The forwarder deletes within a second of an acknowledgement.
        time.sleep(2.5)
        self.assertEqual(penstock("log", "read", self.log), lines(1, 1))
        tracer.terminate()
        eventually(self.is_empty)
        self.assertEqual(self.consume(), lines(0, 2))

    def test_a_consumer_may_come_first_and_no_client_may_write(self) -> None:
        self.gateway()
        early = self.kcat("-C", "-t", "d", "-c", "3", "-X", "allow.auto.create.topics=true")
        consumer = self.spawn(early, stdout=subprocess.PIPE)
        eventually((self.root / "d-0").exists)
        # By now the consumer has made its first fetch, which opens the log.
        time.sleep(1)
        penstock("log", "append", self.log, stdin=lines(0, 3))
        penstock(*self.forward, "--connect-timeout", "20s")
        self.assertEqual(consumer.communicate(timeout=60)[0], lines(0, 3))

        produce = self.kcat("-P", "-t", "d")
        refused = subprocess.run(produce, input=b"x\n", capture_output=True, timeout=60)
        self.assertNotEqual(refused.returncode, 0)
        self.assertIn(b"Topic authorization failed", refused.stderr)
        subprocess.run(self.kcat("-P", "-t", "other"), input=b"x\n", check=True, timeout=60)
        self.assertEqual(penstock("log", "read", self.root / "other-0"), b"x\n")
        self.assertEqual(self.consume(), lines(0, 3))
