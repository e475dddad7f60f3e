"""A broker serves what Penstock has compacted, and what its sink has written."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from broker import Broker, run_java

from harness import penstock, records
from word_count import WordCountCase

CHANGELOGS = [f"changes-{codec}" for codec in ("none", "gzip", "snappy", "lz4", "zstd")]
TRANSACTED = "changes-transacted"
Records = list[dict[str, Any]]


def last_values(read: Records) -> Records:
    """The last record of each key, in the order of the log."""
    return sorted({record["key"]: record for record in read}.values(), key=lambda it: it["offset"])


class Compaction(WordCountCase):
    def test_a_broker_serves_compacted_logs_and_a_sinks_transactions(self) -> None:
        self.broker = Broker(self.scratch)
        topics = [*CHANGELOGS, TRANSACTED]
        with self.broker:
            run_java("LogPeer", self.broker.address, "changelogs")
            expected = dict(zip(topics, map(last_values, self.dump(*topics)), strict=True))

        for topic in CHANGELOGS:
            penstock("log", "compact", self.partition(topic), "--memory", "8KiB")
        # The later runs drop the tombstones, and the markers of transactions that have gone.
        for _ in range(3):
            penstock("log", "compact", self.partition(TRANSACTED), "--tombstone-retention", "0s")
        expected[TRANSACTED] = [it for it in expected[TRANSACTED] if it["value"] is not None]
        results = self.write_results()
        penstock("log", "verify", self.broker.data)
        self.assert_no_fault(*topics, "results")

        with self.broker:
            served = self.dump(*topics, "results")
            for topic, read in zip(topics, served, strict=False):
                self.assertTrue(read == expected[topic], f"{topic}: {len(read)} records")
            self.assertTrue(served[-1] == results, f"{len(served[-1])}, {len(results)} results")
        self.assertNotRegex(self.broker.output.read_text(), "(?i)corrupt|invalid")

    def partition(self, topic: str) -> Path:
        return self.broker.data / f"{topic}-0"

    def dump(self, *topics: str) -> list[Records]:
        requests = [f"{topic}:committed" for topic in topics]
        output = run_java("LogPeer", self.broker.address, "dump", *requests)[0]
        return list(map(json.loads, output.splitlines()))

    def write_results(self) -> Records:
        """Gives the broker a sink's log that has committed, aborted and open transactions. Returns
        the committed records."""
        self.write_inputs("broker", repeats=1)
        for job in range(20):
            state = self.scratch / f"job-{job}"
            log = state / "results" / "counts-0"
            # On a busy machine, a job needs longer to reach its first commit.
            within = 0.3 * 2 ** (job % 5)
            for attempt in range(10):
                self.kills = 0
                if self.run_once("aligned", state, attempt, 3, within):
                    break
                if not list(log.glob("*.txnindex")):
                    continue
                committed, stored = records(log, "--committed"), records(log)
                is_mixed = committed and stored.index(committed[-1]) >= len(committed)
                if is_mixed and stored[-1] != committed[-1]:
                    shutil.copy(self.partition("results") / "partition.metadata", log)
                    shutil.rmtree(self.partition("results"))
                    shutil.copytree(log, self.partition("results"))
                    return committed
        raise AssertionError("no job died with transactions of all three kinds")

    def assert_no_fault(self, *topics: str) -> None:
        kinds = ("*.log", "*.index", "*.timeindex", "*.txnindex", "*.snapshot")
        files = [
            it for topic in topics for kind in kinds for it in self.partition(topic).glob(kind)
        ]
        names = ",".join(str(it) for it in files)
        for mode in ("--deep-iteration", "--index-sanity-check", "--verify-index-only"):
            output, complaints = run_java("kafka.tools.DumpLogSegments", mode, "--files", names)
            # The tool lists the offsets that have no record, as after a broker's compaction.
            gaps = r"Non-consecutive offsets in .*\n(  \d+ is followed by \d+\n)+"
            self.assertEqual(re.sub(gaps, "", complaints), "", mode)
            self.assertNotRegex(output, "isvalid: false|invalid bytes|Exception")
