"""The Embassy sensor in QEMU dials the unmodified command through a noisy pseudo-terminal."""

import contextlib
import os
import random
import select
import socket
import subprocess
import threading
import time
import tty
from pathlib import Path

from harness import Case, command, eventually, free_port, penstock

KIB = 1024
IMAGE = Path(os.environ["CARGO_TARGET_DIR"], "thumbv6m-none-eabi/release/sensor")
RAM_START, RAM_SIZE = 0x2000_0000, 12 * KIB
PAINT = b"\xcc"
# An interrupt that came at the deepest moment would need this much more.
STACK_MARGIN = 256


class Line(threading.Thread):
    """Joins the chip's UART to a pseudo-terminal, and drops, changes or adds some bytes."""

    def __init__(self, chip: socket.socket) -> None:
        super().__init__(daemon=True)
        self.chip = chip
        self.master, self.port = os.openpty()
        tty.setraw(self.port)
        os.set_blocking(self.master, False)
        self.url = f"serial://{os.ttyname(self.port)}?baud=115200"
        self.noise = 0.0
        self.spoilt = 0
        self.random = random.Random(1)
        self.is_closed = False

    def run(self) -> None:
        while not self.is_closed:
            ready = select.select([self.chip, self.master], [], [], 0.1)[0]
            # A port that nobody reads loses what it has no room for.
            with contextlib.suppress(BlockingIOError, ConnectionError):
                if self.chip in ready:
                    os.write(self.master, self.spoil(self.chip.recv(4096)))
                if self.master in ready:
                    self.chip.sendall(self.spoil(os.read(self.master, 4096)))

    def spoil(self, piece: bytes) -> bytes:
        if self.random.random() >= self.noise * len(piece):
            return piece
        self.spoilt += 1
        at = self.random.randrange(len(piece))
        other = self.random.randbytes(1)
        return (
            piece[:at]
            + self.random.choice([b"", other, other + piece[at : at + 1]])
            + piece[at + 1 :]
        )

    def close(self) -> None:
        self.is_closed = True
        self.join()
        os.close(self.master)
        os.close(self.port)


class Sensor(Case):
    def setUp(self) -> None:
        super().setUp()
        self.console = self.scratch / "console"
        words = (
            "qemu-system-arm -M microbit -nic none -display none"
            f" -monitor unix:{self.scratch}/monitor,server,nowait"
            f" -serial unix:{self.scratch}/uart,server,nowait"
            f" -semihosting-config enable=on,target=native -kernel {IMAGE}"
        )
        with open(self.console, "wb") as console:
            self.qemu = self.spawn(words.split(), stdout=console, stderr=console)
        eventually(self.durable)
        self.monitor = self.connect("monitor")
        self.ask("")
        self.line = Line(self.connect("uart"))
        self.line.start()
        self.addCleanup(self.line.close)
        self.kafka = f"127.0.0.1:{free_port()}"
        text, data, zeroed = map(int, subprocess.check_output(["size", IMAGE]).split()[6:9])
        self.flash, self.statics, self.stack = text + data, data + zeroed, 0

    def test_every_durable_reading_reaches_kcat_once_and_in_order(self) -> None:
        eventually(lambda: "full" in self.console.read_text())
        self.reset()
        self.line.noise = 1 / 4000
        pauses = random.Random(2)
        for _ in range(20):
            gateway = self.start_gateway()
            for _ in range(4):
                time.sleep(pauses.uniform(0, 0.6))
                self.reset()
            time.sleep(pauses.uniform(0, 0.3))
            gateway.kill()
            gateway.wait()
            self.reset()
        self.start_gateway()
        durable = self.durable()
        eventually(lambda: durable[-1] in self.kcat())

        read = self.kcat()
        read = read[: read.index(durable[-1]) + 1]
        self.assertEqual(len(set(read)), len(read), "a reading was repeated")
        reported = set(durable)
        self.assertEqual([reading for reading in read if reading in reported], durable)
        # A reset can come between the write of a reading and its report.
        self.assertLessEqual(len(read) - len(durable), 101)
        self.assertGreater(len(durable), 2000, "the log, which holds 700, has not gone round")
        self.assertGreater(self.line.spoilt, 20)

        self.measure_stack()
        print(
            f"sensor: {self.flash} B of flash, {self.statics} B of statics,"
            f" {self.stack} B of stack; {len(durable)} readings, {self.line.spoilt} spoilt bytes"
        )
        self.assertLessEqual(self.flash, 64 * KIB)
        self.assertLessEqual(self.statics + self.stack + STACK_MARGIN, RAM_SIZE)

    def test_log_read_reads_the_flash_of_a_sensor_that_is_dialling(self) -> None:
        eventually(lambda: len(self.durable()) >= 100)
        read = penstock("log", "read", f"{self.line.url}/sensor-0", "--count", 100)
        self.assertEqual(read.decode().split(), self.durable()[:100])

    def connect(self, name: str) -> socket.socket:
        connection = self.enterContext(socket.socket(socket.AF_UNIX))
        connection.connect(str(self.scratch / name))
        return connection

    def ask(self, line: str) -> None:
        """Sends a line to QEMU's monitor, and waits for its next prompt."""
        self.monitor.sendall(line.encode())
        answer = b""
        while b"(qemu)" not in answer:
            piece = self.monitor.recv(4096)
            self.assertTrue(piece, "the firmware has failed")
            answer += piece

    def measure_stack(self) -> None:
        dump = self.scratch / "ram"
        self.ask(f'memsave {RAM_START} {RAM_SIZE} "{dump}"\n')
        self.stack = max(self.stack, len(dump.read_bytes()[self.statics :].lstrip(PAINT)))

    def reset(self) -> None:
        """Resets the chip, and waits until it has painted its stack again."""
        self.measure_stack()
        self.ask("system_reset\n")
        size = self.console.stat().st_size
        eventually(lambda: self.console.stat().st_size > size or self.qemu.poll() is not None)

    def durable(self) -> list[str]:
        return [line for line in self.console.read_text().split("\n")[:-1] if line != "full"]

    def start_gateway(self) -> subprocess.Popen[bytes]:
        words = ["--listen", self.line.url, "--collect", "--kafka", self.kafka]
        return self.listening(command("serve", self.scratch / "root", *words))[0]

    def kcat(self) -> list[str]:
        words = f"kcat -b {self.kafka} -C -t sensor -e -q -X check.crcs=true"
        return subprocess.check_output(words.split(), text=True, timeout=60).split()
