"""Stock clients, with default settings, against the endpoint."""

import resource
import subprocess
from pathlib import Path

from broker import Broker, run_java
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from endpoint import EndpointCase
from peers import GO_CLIENTS, assert_same_answers, run_go

from harness import command, eventually, penstock

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
TOPICS = "org.apache.kafka.tools.TopicCommand"
COUNT = 300
RECORDS = [(f"k{number}", f"{number}-" * 100) for number in range(COUNT)]
LINES = [f"0 {offset} {key} {value} h=1,h=2" for offset, (key, value) in enumerate(RECORDS)]
KCAT_READS = ("-C", "-e", "-q", "-X", "check.crcs=true", "-f", "%p %o %k %s %h\\n")


def stored_codecs(log: Path) -> set[str]:
    stored, codecs = (log / f"{0:020}.log").read_bytes(), set()
    while stored:
        codecs.add(CODECS[stored[22] & 7])
        stored = stored[12 + int.from_bytes(stored[8:12]) :]
    return codecs


class Clients(EndpointCase):
    def test_each_reads_what_each_wrote_in_every_codec(self) -> None:
        self.serve()
        self.finish(self.java_client("produce", ",".join(f"java.{it}" for it in CODECS), COUNT))
        for codec in CODECS:
            text = "".join(f"{key}:{value}\n" for key, value in RECORDS)
            headers = ("-H", "h=1", "-H", "h=2")
            self.kcat("-P", "-t", f"kcat.{codec}", "-z", codec, "-K:", *headers, stdin=text)
            producer = Producer({"bootstrap.servers": self.address, "compression.type": codec})
            for key, value in RECORDS:
                producer.produce(f"python.{codec}", value, key, headers=[("h", "1"), ("h", "2")])
            self.assertEqual(producer.flush(30), 0)

        topics = [f"{who}.{codec}" for who in ("java", "kcat", "python") for codec in CODECS]
        by_java = self.java_client("read", ",".join(topics), COUNT)
        for topic in topics:
            self.assertEqual(stored_codecs(self.root / f"{topic}-0"), {topic.split(".")[1]})
            self.assertEqual(self.kcat("-t", topic, *KCAT_READS), LINES)
        self.assertEqual(self.subscribe(topics), dict.fromkeys(topics, LINES))
        self.assertEqual(self.finish(by_java), LINES * len(topics))
        penstock("log", "verify", self.root)

    def subscribe(self, topics: list[str]) -> dict[str, list[str]]:
        settings = {"group.id": "python", "auto.offset.reset": "earliest"}
        consumer = Consumer({"bootstrap.servers": self.address, **settings})
        self.addCleanup(consumer.close)
        consumer.subscribe(topics)
        read: dict[str, list[str]] = {topic: [] for topic in topics}
        for it in consumer.consume(COUNT * len(topics), 30):
            headers = ",".join(f"{key}={value.decode()}" for key, value in it.headers())
            text = f"{it.key().decode()} {it.value().decode()} {headers}"
            read[it.topic()].append(f"{it.partition()} {it.offset()} {text}")
        return read

    def test_a_consumer_that_seeks_gets_exactly_the_rest(self) -> None:
        self.serve()
        self.finish(self.java_client("produce", "t.none", COUNT, "batch.size=1500"))
        limits = ([], ["fetch.max.bytes=10"], ["fetch.max.bytes=3500"])
        consumers = [self.java_client("seek", "t.none", COUNT, "group.id=g", *it) for it in limits]
        for consumer in consumers:
            self.assertEqual(self.finish(consumer), LINES[1:])

    def test_a_script_gets_the_same_answers_as_from_a_broker(self) -> None:
        self.serve()
        broker = Broker(self.scratch, "log.retention.ms=-1")
        with broker:
            theirs = run_java("Script", broker.port)[0]
        assert_same_answers(run_java("Script", self.port)[0], theirs, 3200)

    def test_gos_clients_produce_consume_commit_and_resume(self) -> None:
        self.serve("--partitions", 3)
        for number, client in enumerate(GO_CLIENTS):
            with self.subTest(client):
                topic, values = f"t{number}", [f"{it:03}" for it in range(200)]
                run_go(client, self.address, "produce", topic, *values[:150])
                read = run_go(client, self.address, "consume", topic, client, 100)
                run_go(client, self.address, "produce", topic, *values[150:])
                read += run_go(client, self.address, "consume", topic, client, 100)
                self.assertEqual(sorted(read), values)
                self.assertEqual(sorted(self.kcat("-C", "-e", "-t", topic)), values)
        self.assertEqual(self.warnings(), "")

    def test_a_refused_request_is_logged_with_its_name_and_version(self) -> None:
        self.serve()
        for key, version, warning in [
            (17, 1, "SaslHandshake version 1 was refused: the request is not supported"),
            (1, 16, "Fetch version 16 was refused: that version of the request is not supported"),
            (3, 12, "Metadata version 12 was refused: the request is malformed"),
            (999, 0, "request 999 version 0 was refused"),
        ]:
            with self.assertRaises(ConnectionResetError):
                self.wire().call(key, version, b"")
            eventually(lambda warning=warning: warning in self.warnings())

    def test_a_server_whose_disk_refused_everything_goes_on_afterwards(self) -> None:
        server = self.serve("--sync", "always")
        settings = {"bootstrap.servers": self.address}
        producer = Producer({**settings, "enable.idempotence": True})
        consumer = Consumer({**settings, "group.id": "g"})
        self.addCleanup(consumer.close)
        for number, size in enumerate([-1, 0, -1, 500, -1]):
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (size, -1))
            producer.produce("t", b"%d" % number)
            self.assertEqual(producer.flush(30 if size < 0 else 1), int(size >= 0))
            consumer.commit(offsets=[TopicPartition("t", 0, number)], asynchronous=size >= 0)
        self.assertEqual(self.kcat("-C", "-e", "-t", "t"), list("01234"))
        self.assertEqual(consumer.committed([TopicPartition("t", 0)], 30)[0].offset, 4)
        described = run_java(TOPICS, "--bootstrap-server", self.address, "--describe")[0]
        self.assertIn("PartitionCount: 1", described)

    def test_a_transactional_producer_is_told_at_once(self) -> None:
        self.serve()
        by_java = self.java_client("transact", "t", 0, "transactional.id=t")
        producer = Producer({"bootstrap.servers": self.address, "transactional.id": "t"})
        with self.assertRaisesRegex(KafkaException, "TRANSACTIONAL_ID_AUTHORIZATION_FAILED"):
            producer.init_transactions(30)
        self.assertIn("TransactionalIdAuthorizationException", self.finish(by_java)[0])

    def test_a_logged_edge_is_followed_live_and_never_written(self) -> None:
        self.serve()
        listen = ("--consumers", 1, "--listen", "tcp://127.0.0.1:0")
        words = command("send", "--log", self.root, *listen)
        send = self.spawn(words, stdin=subprocess.PIPE, bufsize=0)
        assert send.stdin
        send.stdin.write(b"first\n")
        eventually((self.root / "lines.0-0" / f"{0:020}.log").exists)
        words = ["kcat", "-b", self.address, "-C", "-t", "lines.0", "-u", "-c", "2", "-f", "%s"]
        follower = self.spawn(words, stdout=subprocess.PIPE)
        assert follower.stdout
        self.assertEqual(follower.stdout.readline(), b"first\n")
        send.stdin.write(b"second\n")
        send.stdin.close()
        self.assertEqual(follower.communicate(timeout=30)[0], b"second\n")
        eventually(lambda: len(list(self.root.glob("lines.0-0/*.log"))) == 2)
        send.kill()
        send.wait()
        with self.assertRaisesRegex(AssertionError, "authorization failed"):
            self.kcat("-P", "-t", "lines.0", stdin="third\n")
        self.assertEqual(self.kcat("-C", "-e", "-t", "lines.0", "-f", "%s"), ["first", "second"])

    def test_tls_admits_only_a_client_with_a_certificate(self) -> None:
        def certify(name: str, *options: object) -> list[Path]:
            paths = [self.scratch / f"{name}.{kind}" for kind in ("pem", "key")]
            words = f"openssl req -x509 -newkey ed25519 -noenc -subj /CN={name}".split()
            words += map(str, ["-out", paths[0], "-keyout", paths[1], *options])
            subprocess.run(words, check=True, capture_output=True)
            return paths

        authority, signer = certify("authority")
        leaf = ("-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1")
        chain, key = certify("node", "-CA", authority, "-CAkey", signer, *leaf)
        self.serve("--tls-cert", chain, "--tls-key", key, "--tls-ca", authority)
        anonymous = ("-X", "security.protocol=ssl", "-X", f"ssl.ca.location={authority}")
        known = (*anonymous, "-X", f"ssl.certificate.location={chain}")
        known = (*known, "-X", f"ssl.key.location={key}")
        for stranger in ((), anonymous):
            with self.assertRaisesRegex(AssertionError, "Failed to acquire metadata"):
                self.kcat("-L", "-m", 1, *stranger)
        lines = [f"{number:0100}" for number in range(50_000)]
        self.kcat("-P", "-t", "t", *known, stdin="\n".join(lines))
        self.assertTrue(self.kcat("-C", "-e", "-t", "t", *known) == lines)
