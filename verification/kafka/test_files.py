"""A broker and Penstock each read what the other wrote."""

import json
import os
import random
import re
import subprocess
from pathlib import Path

from broker import Broker, java, run_java

from harness import Case, command, decoded, eventually, penstock, records

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
EAGER = (
    "log.cleaner.backoff.ms=50",
    "log.retention.check.interval.ms=100",
    "log.initial.task.delay.ms=0",
    "log.flush.start.offset.checkpoint.interval.ms=100",
)


class Files(Case):
    def test_both_ways(self) -> None:
        self.broker = Broker(self.scratch, *EAGER)
        with self.broker:
            run_java("LogPeer", self.broker.address, "fill")
            self.read_while_the_broker_compacts_and_deletes()
            self.assert_same_records(*CODECS, "transactions", "transactions:committed", "trimmed")
            self.writing_is_refused()
        compacted = records(self.partition("compacted"))
        self.assertLess(len(compacted), 4000)
        penstock("log", "verify", self.broker.data)
        self.the_same_batches_get_the_same_files()

        ours = [f"ours-{codec}" for codec in CODECS]
        self.append_and_dump()
        edges = self.write_logged_edges()
        with self.broker:
            for topic, values in edges.items():
                consumed = json.loads(run_java("LogPeer", self.broker.address, "dump", topic)[0])
                self.assertEqual([decoded(record["value"]) for record in consumed], values)
            self.assert_same_records(*ours, "gzip", "transactions:committed", "compacted")
        self.assertNotRegex(self.broker.output.read_text(), "(?i)corrupt|invalid")
        penstock("log", "verify", self.broker.data)

    def partition(self, topic: str) -> Path:
        return self.broker.data / f"{topic}-0"

    def assert_same_records(self, *requests: str) -> None:
        dumps = run_java("LogPeer", self.broker.address, "dump", *requests)[0].splitlines()
        for request, dump in zip(requests, dumps, strict=True):
            topic, _, committed = request.partition(":")
            theirs = json.loads(dump)
            ours = records(self.partition(topic), *(["--committed"] if committed else []))
            self.assertTrue(theirs and ours == theirs, f"{request}: {len(ours)}, {len(theirs)}")
            print(f"{request}: the same {len(ours)} records")

    def read_while_the_broker_compacts_and_deletes(self) -> None:
        follow = command("log", "read", self.partition("compacted"), "--follow", "--format", "json")
        followed = self.scratch / "followed"
        self.spawn(follow, stdout=self.enterContext(open(followed, "wb")))
        churn, reads = self.spawn(java("LogPeer", self.broker.address, "churn")), 0
        while churn.poll() is None:
            self.assert_nothing_kept_is_missing(records(self.partition("compacted")))
            expiring = command("log", "read", self.partition("expiring"))
            done = subprocess.run(expiring, capture_output=True, text=True, timeout=60)
            numbers = [int(line.split()[1]) for line in done.stdout.splitlines()]
            if done.returncode == 0 and numbers:
                self.assertEqual(numbers, list(range(numbers[0], numbers[-1] + 1)))
            elif done.returncode != 0:
                self.assertIn("deleted before they could be read", done.stderr)
            reads += 1
        self.assertEqual(churn.returncode, 0)
        eventually(lambda: '"offset":7999' in followed.read_text())
        self.assert_nothing_kept_is_missing(
            list(map(json.loads, followed.read_text().splitlines()))
        )
        eventually(lambda: len(records(self.partition("compacted"))) < 2200)
        print(f"{reads} reads under a broker that was compacting and deleting")

    def assert_nothing_kept_is_missing(self, read: list[dict[str, str]]) -> None:
        offsets = [int(record["offset"]) for record in read]
        self.assertEqual(offsets, sorted(set(offsets)))
        kept = [decoded(record["key"]) for record in read if int(record["offset"]) % 4 == 0]
        self.assertEqual(kept, [f"kept {at}" for at in range(0, max(offsets, default=-1) + 1, 4)])

    def writing_is_refused(self) -> None:
        for verb in ("append", "repair"):
            with self.assertRaisesRegex(AssertionError, "a running broker holds"):
                penstock("log", verb, self.partition("none"))

    def the_same_batches_get_the_same_files(self) -> None:
        for codec in CODECS:
            copy = self.scratch / f"copy-{codec}"
            example = Path(os.environ["EXAMPLES"], "copy_log")
            subprocess.run([example, self.partition(codec), copy], check=True, timeout=60)
            ours, theirs = (
                {path.name: path.read_bytes() for path in folder.glob("0*.*[gx]")}
                for folder in (copy, self.partition(codec))
            )
            self.assertGreaterEqual(len(theirs), 6)
            different = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
            self.assertEqual(different, [], codec)

    def append_and_dump(self) -> None:
        draw = random.Random(1)
        sizes = [200_000 if number % 2000 == 0 else draw.randrange(400) for number in range(6000)]
        lines = "".join(f"{at}={draw.randbytes(size).hex()}\n" for at, size in enumerate(sizes))
        files: list[Path] = []
        for codec in CODECS:
            options = ("--codec", codec, "--key-delimiter", "=", "--segment-bytes", "1MiB")
            for topic in [f"ours-{codec}"] + (["gzip", "transactions"] if codec == "lz4" else []):
                penstock("log", "append", self.partition(topic), *options, stdin=lines.encode())
            files += self.partition(f"ours-{codec}").glob("0*")

        names = ",".join(map(str, files))
        for mode in ("--deep-iteration", "--index-sanity-check", "--verify-index-only"):
            output, complaints = run_java("kafka.tools.DumpLogSegments", mode, "--files", names)
            self.assertEqual(complaints, "", mode)
            self.assertNotRegex(output, "isvalid: false|invalid bytes|Exception")
            if mode == "--deep-iteration":
                self.assertEqual(output.count("\n| offset: "), len(CODECS) * len(sizes))
                for codec in CODECS:
                    self.assertIn(f"compresscodec: {codec} ", output)

    def write_logged_edges(self) -> dict[str, list[str]]:
        """Returns the values that each topic should have."""
        edges = {
            "lines.0": [f"line {number}\n" for number in range(50_000)],
            "ticks.0": [f"tick {number}" for number in range(10_000)],
        }
        (self.scratch / "lines").write_text("".join(edges["lines.0"]))
        options = ("--consumers", 1, "--listen", "tcp://127.0.0.1:0", "--codec", "lz4")
        send, _ = self.listening(
            command("send", self.scratch / "lines", "--log", self.broker.data, *options)
        )
        assert send.stderr
        self.assertIn(b"everything is logged", send.stderr.readline())
        send.kill()
        example = Path(os.environ["EXAMPLES"], "logged_edge")
        subprocess.run([example, self.broker.data], check=True, timeout=60)

        for topic, values in edges.items():
            files = ",".join(map(str, sorted(self.partition(topic).glob("*.log"))))
            dump = run_java("kafka.tools.DumpLogSegments", "--print-data-log", "--files", files)
            self.assertEqual(dump[1], "")
            self.assertNotRegex(dump[0], "isvalid: false|invalid bytes|Exception")
            payloads = re.findall(r"payload: (.*)", dump[0])
            self.assertEqual(payloads, [value.strip() for value in values])
            self.assertEqual(dump[0].count("isControl: true"), 1 if topic == "lines.0" else 111)
        return edges
