"""The unmodified command talks to the firmware over its emulated UART."""

import os
import select
import socket
import subprocess
import threading
from pathlib import Path

from harness import Case, command, eventually, free_port, penstock

LINES = b"".join(b"%d\n" % number for number in range(100_000))
RAM = 16 << 10


class Uart(Case):
    def test_cortex_m0(self) -> None:
        self.check("thumbv6m-none-eabi", "microbit")

    def test_cortex_m4(self) -> None:
        self.check("thumbv7em-none-eabihf", "mps2-an386")

    def check(self, chip: str, board: str) -> None:
        image = Path(os.environ["CARGO_TARGET_DIR"], chip, "release/penstock-firmware")
        self.boot(image, board)
        url = f"tcp://127.0.0.1:{self.port}"
        self.assertEqual(
            penstock("log", "read", f"{url}/readings-0").split(), [*map(str.encode, "abcdefghijkl")]
        )
        self.assertEqual(penstock("recv", "--from", url, "--index", 0), LINES)

        for direction, position in [(0, 5000), (0, 5003), (1, 300)]:
            self.assert_fails(self.receive(self.lose_a_byte(direction, position)))
            self.reboot()
        interrupted = self.receive(url)
        eventually(lambda: (self.scratch / "lines").stat().st_size > 0)
        self.reboot()
        self.assert_fails(interrupted)

        self.assertEqual(penstock("log", "read", f"{url}/readings-0", "--count", 1), b"a\n")
        self.assertEqual(penstock("recv", "--from", url, "--index", 0), LINES)
        eventually(lambda: self.console.read_text().count("untouched") == 2)
        untouched = min(
            int(line.split()[1])
            for line in self.console.read_text().splitlines()
            if "untouched" in line
        )
        self.assertGreater(untouched, 0)
        text, data, zeroed = map(int, subprocess.check_output(["size", image]).split()[6:9])
        statics, stack = data + zeroed, RAM - untouched - data - zeroed
        print(f"{board}: {text + data} B of flash, {statics} B of statics, {stack} B of stack")

    def boot(self, image: Path, board: str) -> None:
        self.port, self.console, self.boots = free_port(), self.scratch / "console", 1
        words = (
            f"qemu-system-arm -M {board} -nic none -display none"
            f" -monitor unix:{self.scratch}/monitor,server,nowait"
            f" -serial tcp:127.0.0.1:{self.port},server,nowait,nodelay"
            " -semihosting-config enable=on,target=native"
        )
        with open(self.console, "wb") as console:
            self.spawn([*words.split(), "-kernel", str(image)], stdout=console, stderr=console)
        self.wait_until_ready()

    def reboot(self) -> None:
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(self.scratch / "monitor"))
            monitor.sendall(b"system_reset\n")
            self.boots += 1
            self.wait_until_ready()

    def wait_until_ready(self) -> None:
        eventually(lambda: self.console.read_text().count("ready") == self.boots, 30)

    def receive(self, url: str) -> subprocess.Popen[bytes]:
        words = command("recv", "--from", url, "--index", 0, "--peer-timeout", "2s")
        with open(self.scratch / "lines", "wb") as output:
            return self.spawn(words, stdout=output, stderr=subprocess.PIPE)

    def assert_fails(self, process: subprocess.Popen[bytes]) -> None:
        self.assertRegex(process.communicate(timeout=60)[1], b"damaged on the line|went silent")
        received = (self.scratch / "lines").read_bytes()
        self.assertTrue(0 < len(received) < len(LINES) and LINES.startswith(received))

    def lose_a_byte(self, direction: int, position: int) -> str:
        """Relays one connection, and drops that byte from the chip (0) or to it (1)."""
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))

        def relay() -> None:
            with (
                socket.create_connection(("127.0.0.1", self.port)) as chip,
                listener.accept()[0] as host,
            ):
                ends, passed = [chip, host], 0
                while True:
                    source = select.select(ends, [], [])[0][0]
                    try:
                        piece = source.recv(4096)
                        if not piece:
                            return
                        if source is ends[direction]:
                            at, passed = position - passed, passed + len(piece)
                            piece = piece[:at] + piece[at + 1 :] if at >= 0 else piece
                        ends[source is chip].sendall(piece)
                    except ConnectionError:
                        return

        threading.Thread(target=relay, daemon=True).start()
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"
