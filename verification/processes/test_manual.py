"""The manual's sessions with the command, as they are written, in a network namespace."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import Case

LICENCE = Path("LICENSE-MIT").read_bytes()
# Servers that are left running end with the namespace's first process.
ISOLATED = "unshare --net --pid --fork --kill-child bash -e -c".split()


def lines(*texts: bytes) -> list[bytes]:
    return sorted(b"".join(texts).splitlines())


class Manual(Case):
    def follow(self, page: str) -> bytes:
        """Runs the page's shell blocks in the scratch directory, and returns their output."""
        blocks = re.findall(r"^```sh\n(.*?)^```", Path("docs", page).read_text(), re.M | re.S)
        for name in "README.md", "LICENSE-MIT":
            shutil.copy(name, self.scratch)
        path = f"{Path(os.environ['PENSTOCK']).parent}:{os.environ['PATH']}"
        return subprocess.check_output(
            [*ISOLATED, "ip link set lo up\n" + "".join(blocks)],
            cwd=self.scratch,
            env=os.environ | {"PATH": path},
            timeout=120,
        )

    def written(self, *patterns: str) -> list[bytes]:
        return [it.read_bytes() for pattern in patterns for it in self.scratch.glob(pattern)]

    def test_the_command(self) -> None:
        output = self.follow("command.md")
        readme = Path("README.md").read_bytes()
        self.assertEqual(lines(*self.written("parts/*")), lines(readme, LICENCE))
        self.assertEqual(lines(*self.written("first", "second")), lines(LICENCE))
        self.assertEqual(lines(*self.written("lower", "upper")), lines(LICENCE))
        self.assertEqual(self.written("lines"), [LICENCE])
        rows = b'id,city\nid,city\n1,"Rome, Ohio"\n2,Oslo\n'
        self.assertEqual(lines(*self.written("cities/*")), lines(rows))
        self.assertEqual(lines(*self.written("users/*")), [b'{"user": {"id": 7}}'])
        self.assertIn(LICENCE, output)
        self.assertIn(b"records_per_second", output)

    def test_access(self) -> None:
        self.follow("access.md")
        self.assertEqual(lines(*self.written("sealed/*")), lines(LICENCE))

    def test_shared_memory(self) -> None:
        self.assertIn(b"half a round trip", self.follow("shared-memory.md"))
        self.assertEqual(self.written("received"), [LICENCE])

    def test_collecting(self) -> None:
        self.assertEqual(self.follow("collecting.md"), b"21.5\n21.7\n")

    def test_compaction(self) -> None:
        self.assertEqual(
            self.follow("compaction.md").splitlines()[1:], [b"hall=19.0", b"kitchen=21.7"]
        )

    def test_kafka_clients(self) -> None:
        # kcat sends no empty line.
        self.assertEqual(lines(self.follow("kafka.md")), [it for it in lines(LICENCE) if it])

    def test_no_page_trips_over_the_files_that_another_leaves(self) -> None:
        for page in "command", "access", "shared-memory", "compaction", "kafka":
            self.follow(f"{page}.md")
        self.assertEqual(self.follow("collecting.md"), b"21.5\n21.7\n")
