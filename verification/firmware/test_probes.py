"""The core's cost on a Cortex-M0: flash, stack, and the time for which interrupts are off."""

import os
import socket
import subprocess
from pathlib import Path

from harness import Case, eventually, free_port, penstock

KIB = 1024
STACK_MAX = 4 * KIB
INSTRUCTIONS_MAX = 2000
QEMU = (
    "qemu-system-arm -M microbit -global nrf51-soc.sram-size=262144 -nic none -display none"
    " -semihosting-config enable=on,target=native"
).split()


def image(name: str) -> Path:
    return Path(os.environ["CARGO_TARGET_DIR"], "thumbv6m-none-eabi/release", name)


def flash_of(name: str) -> int:
    text, data = map(int, subprocess.check_output(["size", image(name)]).split()[6:8])
    return text + data


def figures(console: str) -> dict[str, int]:
    """Each line that a probe prints is a label and a hexadecimal number."""
    pairs = (line.rsplit(" ", 1) for line in console.splitlines())
    return {label: int(number, 16) for label, number in pairs}


def run(name: str, *options: str) -> dict[str, int]:
    words = [*QEMU, *options, "-kernel", str(image(name))]
    return figures(subprocess.check_output(words, stderr=subprocess.STDOUT, text=True, timeout=120))


def has_started_uart(monitor: Path) -> bool:
    """Reads the register that says that a byte may be sent, which the firmware sets last."""
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(str(monitor)) != 0:
            return False
        connection.sendall(b"xp /1wd 0x4000211c\n")
        answer = next(line for line in connection.makefile("rb") if b"4000211c: " in line)
        return int(answer.split()[-1]) != 0


class Probes(Case):
    def check(self, name: str, flash_max: int, stack: int, stack_max: int = STACK_MAX) -> None:
        print(f"{name}: {flash_of(name)} B of flash, {stack} B of stack")
        self.assertLessEqual(flash_of(name), flash_max)
        self.assertLessEqual(stack, stack_max)

    def test_a_local_edge(self) -> None:
        self.check("local", 26 * KIB, run("local")["stack"])

    def test_a_log_in_ram(self) -> None:
        self.check("ram_log", 28 * KIB, run("ram_log")["stack"])

    def test_reopening_a_full_log_whose_files_take_no_flash(self) -> None:
        self.check("full_log", 28 * KIB, run("full_log")["stack"])

    def test_a_log_on_flash_beside_a_queue_of_sequential_storage(self) -> None:
        log, queue = run("flash_log"), run("flash_queue")
        self.check("flash_log", 12 * KIB, log["stack"])
        self.assertGreaterEqual(log["held"], 16 * 64)
        print(f"flash_queue: {flash_of('flash_queue')} B of flash, {queue['stack']} B of stack")
        for name, it in [("flash_log", log), ("flash_queue", queue)]:
            print(f"{name}: 16 KiB held {it['held']}; 10,000 readings took {it['erases']} erases")

    def test_a_producer_on_the_uart(self) -> None:
        lines = penstock("recv", "--from", self.boot("serial_producer"), "--index", 0)
        self.assertEqual(lines, b"21.5\n" * 1000)
        self.check("serial_producer", 48 * KIB, self.final_stack())

    def test_a_log_on_flash_that_is_served_without_an_executor(self) -> None:
        lines = penstock("log", "read", f"{self.boot('flash_node')}/sensor-0")
        self.assertEqual(lines, b"21.5\n" * 1000)
        # This program keeps its log, its server and its transport on the stack.
        self.check("flash_node", 58 * KIB, self.final_stack(), stack_max=7 * KIB)

    def boot(self, name: str) -> str:
        """Starts a probe, and returns the URL of its UART."""
        port, monitor = free_port(), self.scratch / "monitor"
        options = (
            f"-serial tcp:127.0.0.1:{port},server,nowait,nodelay"
            f" -monitor unix:{monitor},server,nowait"
        )
        with open(self.scratch / "console", "wb") as output:
            words = [*QEMU, *options.split(), "-kernel", str(image(name))]
            self.spawn(words, stdout=output, stderr=output)
        # QEMU stops reading a line on which bytes arrive before the UART has been started.
        eventually(lambda: has_started_uart(monitor))
        return f"tcp://127.0.0.1:{port}"

    def final_stack(self) -> int:
        console = self.scratch / "console"
        eventually(lambda: "stack" in console.read_text())
        return figures(console.read_text().splitlines()[-1])["stack"]

    def test_no_critical_section_is_long(self) -> None:
        ticks = run("critical_sections", "-icount", "shift=6")
        ticks_per_instruction = ticks.pop("10000 instructions") / 10_000
        longest = {label: round(count / ticks_per_instruction) for label, count in ticks.items()}
        print(f"instructions in the longest critical section: {longest}")
        self.assertIn("32 remote channels", longest)
        self.assertIn("serving a log on flash", longest)
        self.assertGreater(min(longest.values()), 0)
        self.assertLessEqual(max(longest.values()), INSTRUCTIONS_MAX)
