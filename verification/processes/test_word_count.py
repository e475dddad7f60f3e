"""The word count example ends with the exact counts, however often it is killed."""

import json
import os
import random
import subprocess
import time
from collections import Counter
from pathlib import Path

from harness import Case, free_port

KILLS = 50


class WordCount(Case):
    def test_aligned(self) -> None:
        self.assertEqual(self.kill_again_and_again("aligned"), set())

    def test_unaligned(self) -> None:
        self.assertEqual(self.kill_again_and_again("unaligned"), {"source:", "counter:"})

    def test_aligned_with_a_timeout(self) -> None:
        self.assertIn("counter:", self.kill_again_and_again("timeout"))

    def test_logged(self) -> None:
        self.assertEqual(self.kill_again_and_again("logged"), set())

    def kill_again_and_again(self, mode: str) -> set[str]:
        """Returns the kinds of task that were restored with data in flight."""
        self.draw, self.kills = random.Random(mode), 0
        self.restores: list[list[str]] = []
        expected, jobs = self.write_inputs(), 0
        while self.kills < KILLS:
            state, jobs = self.scratch / f"job-{jobs}", jobs + 1
            next(attempt for attempt in range(2 * KILLS) if self.run_once(mode, state, attempt))
            parts = [json.loads((state / f"counts-{index}").read_text()) for index in range(3)]
            self.assertEqual(sum(map(len, parts)), len(expected))
            self.assertTrue(sum(map(Counter, parts), Counter()) == expected, "wrong counts")
        self.assertGreater(len({words[2] for words in self.restores}), 5)
        return {words[0] for words in self.restores if int(words[4]) > 100}

    def write_inputs(self) -> Counter[str]:
        # Some words span segments.
        sizes = [1, 2, 3, 5, 8] * 200 + [5000]
        words = [self.draw.randbytes(size).hex() for size in sizes]
        expected: Counter[str] = Counter()
        for index in range(3):
            text = "".join(" ".join(self.draw.choices(words, k=10)) + "\n" for _ in range(20_000))
            (self.scratch / f"input-{index}").write_text(text * 6)
            expected.update(text.split() * 6)
        return expected

    def run_once(self, mode: str, state: Path, attempt: int) -> bool:
        """Returns whether the job has finished."""
        program = Path(os.environ["EXAMPLES"], "word_count")
        urls = [f"unix://{self.scratch}/socket"] + [f"tcp://127.0.0.1:{free_port()}" for _ in "ab"]
        processes = [
            self.spawn(
                [
                    *map(str, [program, mode, state, attempt, at, self.scratch / f"input-{at}"]),
                    *urls,
                ],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            for at in range(3)
        ]
        killed = False
        if self.kills < KILLS:
            time.sleep(self.draw.uniform(0, 0.3))
            victim = self.draw.choice(processes)
            self.assertIn(victim.poll(), (None, 0), "it failed by itself")
            killed = any(process.poll() is None for process in processes)
            self.kills += victim.poll() is None
            victim.kill()
            time.sleep(self.draw.uniform(0, 0.03))
            for process in processes:
                process.kill()
        outputs = [process.communicate(timeout=120) for process in processes]
        self.restores += [line.split() for out, _ in outputs for line in out.decode().splitlines()]
        if not killed:
            self.assertEqual([it.returncode for it in processes], [0] * 3, outputs)
        return not killed
