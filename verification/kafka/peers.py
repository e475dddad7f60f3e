"""Go's clients, and comparing what a script was told by two servers."""

import os
import subprocess

# sarama sends the versions of the Kafka that it is told to assume, and franz-go negotiates.
GO_CLIENTS = ("sarama@2.4.0", "sarama@2.8.0", "sarama@3.6.0", "franz-go")


def run_go(*arguments: object) -> list[str]:
    """Returns the lines that the program in `go/` printed. It must succeed."""
    words = [os.environ["GO_PEER"], *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    if done.returncode != 0:
        raise AssertionError(f"{arguments} failed: {done.stderr[-4000:]}")
    return done.stdout.splitlines()


def assert_same_answers(ours: str, theirs: str, at_least: int) -> None:
    pairs = list(zip(ours.splitlines(), theirs.splitlines(), strict=True))
    if len(pairs) < at_least:
        raise AssertionError(f"there are only {len(pairs)} answers")
    differences = [f"ours:   {one}\ntheirs: {other}" for one, other in pairs if one != other]
    if differences:
        raise AssertionError("\n".join([f"{len(differences)} answers differ", *differences[:20]]))
