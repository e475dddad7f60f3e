"""Bad connections to a node that is in the middle of a shuffle."""

import contextlib
import os
import random
import re
import resource
import socket
import struct
import subprocess
from pathlib import Path

from harness import Case, command, eventually, peak_resident

TOKEN = b"the cluster"
RESIDENT_MAX = 32 << 20
BLOCK = b"".join(b"%099d\n" % number for number in range(1000))


def train(head: bytes, payload_len: int = 0) -> bytes:
    return struct.pack("<BBHHI", 0xB5, 0, len(head) + 6, len(head), payload_len) + head


def hello(token: bytes) -> bytes:
    numbers = struct.pack("<HHQIIQBB", 1, 1, 0, 32 << 10, 30_000, 1, 4, len(token))
    return train(b"\x01PENSTOCK" + numbers + b"peer" + token)


def data(channel: int, sequence: int, payload_len: int) -> bytes:
    return train(struct.pack("<BQIIB", 32, channel, sequence, 0, 0), payload_len)


def until_closed(connection: socket.socket) -> None:
    with contextlib.suppress(ConnectionResetError):
        while connection.recv(1 << 16):
            pass


class Strangers(Case):
    def setUp(self) -> None:
        super().setUp()
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        (self.scratch / "token").write_bytes(TOKEN)
        self.common = ("--memory", "8MiB", "--token-file", self.scratch / "token")

    def test_each_costs_only_its_connection(self) -> None:
        listen = ("--listen", "tcp://127.0.0.1:0", "--peer-timeout", "3s")
        listen += ("--metrics", "127.0.0.1:0")
        words = command("send", "--consumers", 1, *listen, *self.common)
        send, url = self.listening(words, stdin=subprocess.PIPE)
        words = command("recv", "--from", url, "--index", 0, *self.common)
        recv = self.spawn(words, stdout=subprocess.PIPE)
        address = ("127.0.0.1", int(url.rsplit(":", 1)[1]))
        assert send.stdin and recv.stdout and send.stderr
        metrics = ("127.0.0.1", int(re.findall(rb":(\d+)/", send.stderr.readline())[0]))

        def shuffle_flows() -> None:
            assert send.stdin and recv.stdout
            for _ in range(3):
                send.stdin.write(BLOCK)
                send.stdin.flush()
                self.assertTrue(recv.stdout.read(len(BLOCK)) == BLOCK)

        def descriptors() -> int:
            return len(os.listdir(Path(f"/proc/{send.pid}/fd")))

        shuffle_flows()
        idle = descriptors()
        for name, sent in {
            "garbage": random.Random(1).randbytes(10_000),
            "a wrong token": hello(b"another cluster"),
            "a truncated hello": hello(TOKEN)[:20],
            "a truncated frame": hello(TOKEN) + data(1, 0, 1000) + bytes(10),
            "an oversized frame": hello(TOKEN) + data(1, 0, 0xFFFF_FFFF),
        }.items():
            with self.subTest(name), socket.create_connection(address, timeout=10) as connection:
                connection.sendall(sent)
                shuffle_flows()
                until_closed(connection)

        for sent in (b"POST / HTTP/1.1\r\nContent-Length: 900000000000000\r\n\r\n", bytes(9000)):
            with socket.create_connection(metrics, timeout=10) as connection:
                connection.sendall(sent)
                until_closed(connection)
        # Nobody reads the sender's standard error.
        for _ in range(1000):
            with socket.create_connection(address, timeout=10) as connection:
                connection.sendall(hello(b"another cluster"))
                until_closed(connection)

        silent = []
        for number in range(1000):
            silent.append(self.enterContext(socket.create_connection(address, timeout=10)))
            if number % 100 == 0:
                shuffle_flows()
        for connection in silent:
            until_closed(connection)
        eventually(lambda: descriptors() == idle, 10)
        shuffle_flows()
        self.assertLess(peak_resident(send), RESIDENT_MAX)
        send.stdin.close()
        self.assertEqual((recv.stdout.read(), recv.wait(10), send.wait(10)), (b"", 0, 0))
