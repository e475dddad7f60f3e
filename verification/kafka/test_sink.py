"""Kafka's own consumer follows what the word count example writes through its sink."""

import subprocess
from collections import Counter
from pathlib import Path

from broker import java
from endpoint import EndpointCase, Lines

from harness import eventually, penstock
from word_count import KILLS, WordCountCase

TASKS = 3


class Sink(EndpointCase, WordCountCase):
    def test_a_committed_reader_sees_each_result_once_however_often_the_job_is_killed(self) -> None:
        expected, jobs, taken_back = self.write_inputs("followed", repeats=3), 0, 0
        while self.kills < KILLS:
            state, jobs = self.scratch / f"job-{jobs}", jobs + 1
            self.root = state / "results"
            self.start_the_logs(state)
            server = self.serve()
            words = java("Follower", self.address, "counts", TASKS, expected.total())
            follower = Lines(self.spawn(words, stdout=subprocess.PIPE))
            eventually(follower.__len__)

            self.run_to_the_end("unaligned", state, (TASKS,), first_attempt=KILLS)
            self.assertEqual(follower.process.wait(120), 0)
            follower.reader.join()
            seen = Counter({word: int(count) for word, count in map(str.split, follower[1:])})
            self.assertTrue(seen == expected, "wrong counts")
            self.stop(server)
            stored = sum(penstock("log", "read", log).count(b"\n") for log in self.logs())
            taken_back += stored - expected.total()
        self.assertGreater(taken_back, 0)
        print(f"{self.kills} kills of {jobs} jobs took {taken_back} results back, and none showed")

    def logs(self) -> list[Path]:
        return [self.root / f"counts-{index}" for index in range(TASKS)]

    def start_the_logs(self, state: Path) -> None:
        """A server that came first would make the topic, and write its logs itself."""
        attempts = iter(range(KILLS))
        while not all((log / "penstock.sink").exists() for log in self.logs()):
            self.run_once("unaligned", state, next(attempts), TASKS)
