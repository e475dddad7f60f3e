"""Two hosts in network namespaces, between which every packet suddenly vanishes."""

import os
import re
import subprocess
import time

from harness import Case, Process, command, eventually

URL = "tcp://10.0.0.1:7000"
PEER_TIMEOUT = 2
LINES = [b"%d\n" % number for number in range(600_000)]


class Partition(Case):
    """The hosts are joined by a bridge in a third namespace, so neither sees its link go down."""

    def setUp(self) -> None:
        super().setUp()
        for host in ("switch", "a", "b"):
            subprocess.run(["ip", "netns", "add", self.namespace(host)], check=True)
            self.addCleanup(subprocess.run, ["ip", "netns", "delete", self.namespace(host)])
        self.ip("switch", "link add name bridge up type bridge")
        for number, host in enumerate("ab", 1):
            far_end = f"peer name wire netns {self.namespace(host)}"
            self.ip("switch", f"link add name to-{host} up master bridge type veth {far_end}")
            self.ip(host, f"address add 10.0.0.{number}/24 dev wire")
            self.ip(host, "link set dev wire up")
        self.output = self.scratch / "output"

    @staticmethod
    def namespace(host: str) -> str:
        return f"penstock-{os.getpid()}-{host}"

    def ip(self, host: str, words: str) -> None:
        subprocess.run(["ip", "-n", self.namespace(host), *words.split()], check=True)

    def start(self, host: str, *arguments: object) -> Process:
        words = command(*arguments, "--peer-timeout", f"{PEER_TIMEOUT}s")
        return self.spawn(
            ["ip", "netns", "exec", self.namespace(host), *words],
            stdin=subprocess.PIPE,
            stdout=self.enterContext(open(self.output, "ab")),
            stderr=subprocess.PIPE,
            env={**os.environ, "PENSTOCK_TOKEN": "partition"},
        )

    def part_midway(self, *options: object) -> tuple[Process, str, float]:
        """Returns the sender, the message that the receiver failed with, and when it began."""
        send = self.start("a", "send", "--listen", URL, "--consumers", 1, *options)
        recv = self.start("b", "recv", "--from", URL, "--index", 0)
        assert send.stdin and recv.stderr
        send.stdin.write(b"".join(LINES[:200_000]))
        eventually(lambda: self.output.stat().st_size)
        self.ip("switch", "link set dev to-b nomaster")
        parted = time.monotonic()
        send.stdin.write(b"".join(LINES[200_000:250_000]))
        self.assertEqual(recv.wait(parted + PEER_TIMEOUT + 2 - time.monotonic()), 1)
        return send, recv.stderr.read().decode(), parted

    def test_a_pipelined_edge_fails_at_both_ends_within_the_deadline(self) -> None:
        send, message, parted = self.part_midway()
        assert send.stderr
        self.assertEqual(send.wait(parted + PEER_TIMEOUT + 2 - time.monotonic()), 1)
        self.assertIn("silent", message)
        self.assertIn("silent", send.stderr.read().decode())
        self.assertTrue(b"".join(LINES).startswith(self.output.read_bytes()))

    def test_a_logged_edge_resumes_with_nothing_lost_or_repeated(self) -> None:
        send, message, _ = self.part_midway("--log", self.scratch / "spool")
        assert send.stdin
        send.stdin.write(b"".join(LINES[250_000:]))
        send.stdin.close()
        (offset,) = re.findall(r"resume with --offset (\d+)", message)
        self.assertLess(int(offset), 250_000)
        recv = self.start("b", "recv", "--from", URL, "--index", 0, "--offset", offset)
        self.ip("switch", "link set dev to-b master bridge")
        self.assertEqual((recv.wait(60), send.wait(60)), (0, 0))
        self.assertTrue(self.output.read_bytes() == b"".join(LINES))
