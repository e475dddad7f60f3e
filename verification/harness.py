"""What the Python suites share."""

import base64
import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

Process = subprocess.Popen[bytes]

# The kernel may offer a port again before the process that it was meant for has bound it.
recent_ports: deque[int] = deque(maxlen=100)


def free_port() -> int:
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = int(listener.getsockname()[1])
        if port not in recent_ports:
            recent_ports.append(port)
            return port


def command(*arguments: object) -> list[str]:
    return [os.environ["PENSTOCK"], *map(str, arguments)]


def penstock(*arguments: object, stdin: bytes = b"") -> bytes:
    """Runs the command, which must succeed, and returns its output."""
    done = subprocess.run(command(*arguments), input=stdin, capture_output=True, timeout=300)
    if done.returncode != 0:
        raise AssertionError(f"{arguments} failed: {done.stderr.decode()}")
    return done.stdout


def records(log: object, *options: object) -> list[dict[str, Any]]:
    lines = penstock("log", "read", log, "--format", "json", *options).splitlines()
    return [json.loads(line) for line in lines]


def decoded(field: str) -> str:
    return base64.b64decode(field).decode()


def eventually(holds: Callable[[], object], seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise AssertionError(f"it did not come to hold in {seconds} s")
        time.sleep(0.05)


def peak_resident(process: Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) << 10


def traced(tracer: int) -> int:
    """The id of the process that `strace` started."""
    return int(Path(f"/proc/{tracer}/task/{tracer}/children").read_text())


class Case(unittest.TestCase):
    """A test with a scratch directory, whose processes end with it."""

    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def spawn(self, words: list[str], **options: Any) -> Process:  # noqa: ANN401
        process: Process = self.enterContext(subprocess.Popen(words, **options))
        self.addCleanup(process.kill)
        return process

    def listening(self, words: list[str], **options: Any) -> tuple[Process, str]:  # noqa: ANN401
        """Starts a server, and returns it with the first address that it announces."""
        process = self.spawn(words, stderr=subprocess.PIPE, **options)
        assert process.stderr
        line = process.stderr.readline().decode()
        self.assertIn("listening on ", line)
        return process, line.split()[-1]
