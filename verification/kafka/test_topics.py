"""Topics and their settings, as a broker has them and as Kafka's tools expect them."""

import json
import subprocess

from broker import Broker, java, run_java
from endpoint import EndpointCase

TOOLS = "org.apache.kafka.tools"
TOPICS = f"{TOOLS}.TopicCommand"
CONFIGS = "kafka.admin.ConfigCommand"


class Topics(EndpointCase):
    def tool(self, name: str, arguments: str) -> str:
        """Runs a tool, which must have nothing to complain of."""
        output, complaints = run_java(name, "--bootstrap-server", self.address, *arguments.split())
        self.assertEqual(complaints, "")
        return output

    def refusal(self, name: str, arguments: str) -> str:
        words = java(name, "--bootstrap-server", self.address, *arguments.split())
        done = subprocess.run(words, capture_output=True, text=True, timeout=120)
        self.assertNotEqual(done.returncode, 0)
        return done.stdout + done.stderr

    def test_a_script_gets_the_same_answers_as_from_a_broker(self) -> None:
        self.serve()
        broker = Broker(self.scratch, "log.retention.ms=-1")
        with broker:
            theirs = run_java("TopicScript", broker.port)[0].splitlines()
        ours = run_java("TopicScript", self.port)[0].splitlines()
        self.assertGreater(len(ours), 1400)
        differences = [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]]
        self.assertEqual(len(differences), 0, "\n".join(map(str, differences[:40])))

    def test_kafka_topics_makes_grows_describes_and_deletes(self) -> None:
        self.serve()
        self.tool(TOPICS, "--create --topic t --partitions 2 --config cleanup.policy=compact")
        self.tool(TOPICS, "--alter --topic t --partitions 3")
        described = self.tool(TOPICS, "--describe --topic t")
        self.assertRegex(described, "PartitionCount: 3\tReplicationFactor: 1\tConfigs: .*=compact")
        self.assertIn("Partition: 2\tLeader: 1", described)
        refused = self.refusal(TOPICS, "--create --topic u --config min.insync.replicas=2")
        self.assertIn("min.insync.replicas can only be", refused)
        self.assertEqual(self.tool(TOPICS, "--list"), "t\n")
        self.tool(TOPICS, "--delete --topic t")
        self.assertEqual(self.wire().partitions("t"), 0)

    def test_kafka_configs_alters_and_describes(self) -> None:
        self.serve("--retention", "1h")
        self.assertEqual(self.wire().create("t"), 0)
        added = "cleanup.policy=[compact,delete],segment.ms=5000,retention.ms=7"
        self.tool(CONFIGS, f"--alter --topic t --add-config {added}")
        self.tool(CONFIGS, "--alter --topic t --delete-config retention.ms")
        own = self.tool(CONFIGS, "--describe --entity-type topics").splitlines()[1:]
        self.assertEqual(
            [line.split()[0] for line in own], ["cleanup.policy=compact,delete", "segment.ms=5000"]
        )
        self.assertIn(" retention.ms=3600000 ", self.tool(CONFIGS, "--describe --topic t --all"))
        self.assertIn(
            " log.retention.ms=3600000 ", self.tool(CONFIGS, "--describe --broker 1 --all")
        )
        refused = self.refusal(CONFIGS, "--alter --broker 1 --add-config log.retention.ms=1")
        self.assertIn("only a topic's settings can be altered", refused)

    def test_kafka_delete_records_trims_and_kafka_log_dirs_measures(self) -> None:
        self.serve()
        self.kcat("-P", "-t", "t", stdin="a\nb\nc\n")
        offsets = self.scratch / "offsets.json"
        partition = {"topic": "t", "partition": 0, "offset": 2}
        offsets.write_text(json.dumps({"version": 1, "partitions": [partition]}))
        report = self.tool(f"{TOOLS}.DeleteRecordsCommand", f"--offset-json-file {offsets}")
        self.assertIn("partition: t-0\tlow_watermark: 2", report)
        self.assertEqual(self.kcat("-C", "-e", "-t", "t"), ["c"])

        report = self.tool(f"{TOOLS}.LogDirsCommand", "--describe").splitlines()[-1]
        [directory] = json.loads(report)["brokers"][0]["logDirs"]
        size = sum(segment.stat().st_size for segment in self.root.glob("t-0/*.log"))
        self.assertEqual(directory["logDir"], str(self.root.resolve()))
        self.assertEqual(
            [(it["partition"], it["size"]) for it in directory["partitions"]], [("t-0", size)]
        )
