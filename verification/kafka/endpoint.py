"""`penstock serve --kafka` for a test, and the clients that talk to it."""

import subprocess
import threading

from broker import java

from harness import Case, Process, command, free_port


class Lines(list[str]):
    """What a process has printed so far."""

    def __init__(self, process: Process) -> None:
        super().__init__()
        self.process = process
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self.append(line.decode().rstrip("\n"))


class EndpointCase(Case):
    def setUp(self) -> None:
        super().setUp()
        self.port, self.root = free_port(), self.scratch / "root"
        self.address = f"127.0.0.1:{self.port}"

    def serve(self, *options: object) -> Process:
        server, _ = self.listening(command("serve", self.root, "--kafka", self.address, *options))
        assert server.stderr
        threading.Thread(target=server.stderr.read, daemon=True).start()
        return server

    def java_client(self, *arguments: object) -> Lines:
        words = java("ClientPeer", self.address, *arguments)
        with open(self.scratch / "complaints", "ab") as complaints:
            pipe = subprocess.PIPE
            return Lines(self.spawn(words, stdin=pipe, stdout=pipe, stderr=complaints))

    def finish(self, client: Lines) -> Lines:
        self.assertEqual(
            client.process.wait(120), 0, (self.scratch / "complaints").read_text()[-4000:]
        )
        client.reader.join()
        return client

    def kcat(self, *arguments: object, stdin: str = "") -> list[str]:
        words = ["kcat", "-b", self.address, *map(str, arguments)]
        done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=60)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout.splitlines()
