"""Two senders and three receivers: 2 GB in order, bounded memory, and prompt failure."""

import hashlib
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO

from harness import Case, Process, command, free_port, peak_resident

LINES = 5_000_000  # for each sender, of 200 bytes on average
RESIDENT_MAX = 48 << 20
FAILURE_SECONDS_MAX = 5
FILLER = random.Random(1).randbytes(512).hex().encode()


def line(sender: int, number: int) -> bytes:
    start = number % 509
    return b"%d\t%d\t%s\n" % (sender, number, FILLER[start : start + number % 383])


class Shuffle(Case):
    directory: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        for sender in range(2):
            with open(cls.directory / f"in-{sender}", "wb") as file:
                file.writelines(line(sender, number) for number in range(LINES))

    def start(self, arguments: list[str], stdout: IO[bytes] | int) -> Process:
        words = command(*arguments, "--memory", "16MiB")
        return self.spawn(words, stdout=stdout, cwd=self.directory)

    def start_all(self, order: str, outputs: list[IO[bytes] | int]) -> dict[str, Process]:
        """Senders are A and B, and receivers 0 to 2."""
        urls = [f"tcp://127.0.0.1:{free_port()}" for _ in "AB"]
        sources = ["--from", urls[0], "--from", urls[1]]
        processes = {}
        for name in order:
            if name.isdigit():
                arguments = ["recv", *sources, "--index", name]
                processes[name] = self.start(arguments, outputs[int(name)])
            else:
                sender = "AB".index(name)
                arguments = ["send", f"in-{sender}", "--listen", urls[sender], "--consumers", "3"]
                processes[name] = self.start([*arguments, "--key-field", "2"], subprocess.DEVNULL)
            time.sleep(0.3)
        return processes

    def shuffle(self, order: str, stop_a_reader: bool = False) -> list[Path]:
        paths = [self.directory / f"out-{index}" for index in range(3)]
        processes = self.start_all(order, [self.enterContext(open(path, "wb")) for path in paths])
        if stop_a_reader:
            processes["1"].send_signal(signal.SIGSTOP)
            time.sleep(3)
            for name, process in processes.items():
                print(f"{name}: at most {peak_resident(process) / 2**20:.1f} MiB resident")
                self.assertLess(peak_resident(process), RESIDENT_MAX)
            processes["1"].send_signal(signal.SIGCONT)
        self.assertEqual([process.wait(300) for process in processes.values()], [0] * 5)
        return paths

    def test_nothing_is_lost_repeated_or_reordered(self) -> None:
        seen = [bytearray(LINES), bytearray(LINES)]
        paths = self.shuffle("01A2B", stop_a_reader=True)
        for path in paths:
            last = [-1, -1]
            with open(path, "rb") as file:
                for text in file:
                    sender, number = map(int, text.split(b"\t")[:2])
                    is_new = number > last[sender] and not seen[sender][number]
                    if text != line(sender, number) or not is_new:
                        self.fail(f"{path.name} has {text!r} after {last}")
                    last[sender], seen[sender][number] = number, 1
        self.assertEqual([marks.count(1) for marks in seen], [LINES, LINES])
        self.assertGreater(sum(path.stat().st_size for path in paths), 2e9)

        expected = [self.channel_digests(path) for path in paths]
        for order in ("AB012", "210BA"):
            self.assertEqual([self.channel_digests(path) for path in self.shuffle(order)], expected)

    @staticmethod
    def channel_digests(path: Path) -> list[str]:
        digests = [hashlib.sha1(), hashlib.sha1()]
        with open(path, "rb") as file:
            for text in file:
                digests[text[0] - ord("0")].update(text)
        return [digest.hexdigest() for digest in digests]

    def test_a_kill_ends_the_others_while_they_are_blocked(self) -> None:
        for victim in "A1":
            processes = self.start_all("AB012", [subprocess.PIPE] * 3)
            time.sleep(1)
            for process in processes.values():
                self.assertLess(peak_resident(process), RESIDENT_MAX)
            processes.pop(victim).kill()
            deadline = time.monotonic() + FAILURE_SECONDS_MAX
            for process in processes.values():
                self.assertEqual(process.wait(deadline - time.monotonic()), 1)
