"""The word count example ends with the exact counts, however often it is killed."""

from collections import Counter
from pathlib import Path

from harness import penstock
from word_count import KILLS, WordCountCase


class WordCount(WordCountCase):
    def test_aligned(self) -> None:
        self.assertEqual(self.kill_again_and_again("aligned"), set())

    def test_unaligned(self) -> None:
        self.assertEqual(self.kill_again_and_again("unaligned"), {"source:", "counter:"})

    def test_aligned_with_a_timeout(self) -> None:
        self.assertIn("counter:", self.kill_again_and_again("timeout"))

    def test_logged(self) -> None:
        self.assertEqual(self.kill_again_and_again("logged"), set())

    def test_from_two_tasks_to_three_and_back(self) -> None:
        self.kill_again_and_again("unaligned", tasks=(2, 3))
        rescaled = [words for words in self.restores if words[0] == "rescaled:"]
        self.assertEqual({words[2] for words in rescaled if int(words[4]) > 100}, {"2", "3"})

    def kill_again_and_again(self, mode: str, tasks: tuple[int, ...] = (3,)) -> set[str]:
        """Returns the kinds of task that were restored with data in flight."""
        expected, jobs = self.write_inputs(mode, repeats=3), 0
        while self.kills < KILLS:
            state, jobs = self.scratch / f"job-{jobs}", jobs + 1
            self.assertTrue(self.run_to_the_end(mode, state, tasks) == expected, "wrong counts")
            self.assert_each_result_once(state, expected)
        self.assertGreater(len({words[2] for words in self.restores}), 5)
        return {words[0] for words in self.restores if int(words[4]) > 100}

    def assert_each_result_once(self, state: Path, expected: Counter[str]) -> None:
        options = ("--committed", "--key-delimiter", ":")
        logs = (state / "results").iterdir()
        results = b"".join(penstock("log", "read", log, *options) for log in logs).decode().split()
        right = {f"{word}:{at}" for word, count in expected.items() for at in range(1, count + 1)}
        self.assertEqual(len(results), len(right))
        self.assertTrue(set(results) == right, "wrong results")
