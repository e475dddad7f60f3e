"""Running the word count example, and killing it."""

import json
import os
import random
import subprocess
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

from harness import Case, free_port

KILLS = 50


class WordCountCase(Case):
    def write_inputs(self, seed: str, repeats: int) -> Counter[str]:
        """Writes six files of `repeats` times 100,000 words, and returns the right counts."""
        self.draw, self.kills = random.Random(seed), 0
        self.restores: list[list[str]] = []
        # Some words span segments.
        sizes = [1, 2, 3, 5, 8] * 200 + [5000]
        words = [self.draw.randbytes(size).hex() for size in sizes]
        expected: Counter[str] = Counter()
        (self.scratch / "input").mkdir()
        for index in range(6):
            text = "".join(" ".join(self.draw.choices(words, k=10)) + "\n" for _ in range(10_000))
            (self.scratch / "input" / str(index)).write_text(text * repeats)
            expected.update(text.split() * repeats)
        return expected

    def run_to_the_end(
        self, mode: str, state: Path, tasks: tuple[int, ...], first_attempt: int = 0
    ) -> Counter[str]:
        """Returns the job's counts. The attempts take the numbers of tasks in turn."""
        attempts = zip(range(first_attempt, first_attempt + 2 * KILLS), cycle(tasks))
        count = next(count for at, count in attempts if self.run_once(mode, state, at, count))
        parts = [json.loads((state / f"counts-{index}").read_text()) for index in range(count)]
        counts: Counter[str] = sum(map(Counter, parts), Counter())
        self.assertEqual(sum(map(len, parts)), len(counts))
        return counts

    def run_once(
        self, mode: str, state: Path, attempt: int, tasks: int, within: float = 0.3
    ) -> bool:
        """Kills the job `within` these seconds, if kills are left. Returns if it finished."""
        program = Path(os.environ["EXAMPLES"], "word_count")
        urls = [f"unix://{self.scratch}/socket"] + [f"tcp://127.0.0.1:{free_port()}" for _ in "ab"]
        processes = [
            self.spawn(
                [
                    *map(str, [program, mode, state, attempt, at, self.scratch / "input"]),
                    *urls[:tasks],
                ],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            for at in range(tasks)
        ]
        killed = False
        if self.kills < KILLS:
            time.sleep(self.draw.uniform(0, within))
            victim = self.draw.choice(processes)
            if victim.poll() not in (None, 0):
                for process in processes:
                    process.kill()
                self.fail(f"it failed by itself: {[it.communicate()[1] for it in processes]}")
            killed = any(process.poll() is None for process in processes)
            self.kills += victim.poll() is None
            victim.kill()
            time.sleep(self.draw.uniform(0, 0.03))
            for process in processes:
                process.kill()
        outputs = [process.communicate(timeout=120) for process in processes]
        self.restores += [line.split() for out, _ in outputs for line in out.decode().splitlines()]
        if not killed:
            self.assertEqual([it.returncode for it in processes], [0] * tasks, outputs)
        return not killed
