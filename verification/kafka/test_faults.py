"""The endpoint when it is killed, its disk is full or slow, or the system refuses it something."""

import os
import re
import resource
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

from admin_wire import alter, create_with, delete_records, grow, settings_of, start_of
from endpoint import EndpointCase
from wire import OUT_OF_ORDER, STORAGE_ERROR, Wire, batch

from harness import Process, decoded, eventually, free_port, penstock, records, traced

RENAME, UNLINK, MKDIR = "/^rename", "/^unlink", "/^mkdir"
OFFSETS = "__penstock_offsets-0"
FIRST = f"{0:020}.log"
UNLIMITED = resource.RLIM_INFINITY
OLD_SETTINGS = {"retention.ms": "-1", "segment.ms": "9000"}
NEW_SETTINGS = {"cleanup.policy": "compact", "segment.ms": "5000"}


class FaultCase(EndpointCase):
    def serve_traced(
        self, calls: str, fault: str, *options: object, only: Sequence[str] = ()
    ) -> Process:
        """Returns `strace`, which does `fault` to the system calls, or to those on some paths."""
        strace = ["strace", "-f", "-o", self.scratch / "trace", "-e", f"trace={calls}"]
        strace += ["-e", f"inject={calls}:{fault}"]
        for path in only:
            strace += ["-P", self.root / path]
        tracer = self.serve(*options, through=strace)
        self.addCleanup(kill_traced, tracer)
        return tracer

    def fill(self, topic: str, partitions: int) -> Wire:
        client = self.wire()
        self.assertEqual(client.create(topic, partitions), 0)
        for index in range(partitions):
            self.assertEqual(client.produce(topic, batch(b"record"), index), 0)
        return client

    def values(self, topic: str) -> list[str]:
        return [decoded(record["value"]) for record in records(self.root / f"{topic}-0")]


def kill_traced(tracer: Process) -> None:
    with suppress(OSError, ValueError):
        os.kill(traced(tracer.pid), signal.SIGKILL)
    tracer.kill()
    tracer.wait()


def limit_file_size(server: Process, size: int) -> None:
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (size, UNLIMITED))


class Kills(FaultCase):
    def kill_during(self, request: Callable[[Wire], int], calls: str, nth: int) -> bool:
        """Kills a server at its `nth` such call, and returns whether it had answered by then."""
        tracer = self.serve_traced(calls, f"signal=KILL:when={nth}")
        try:
            self.assertEqual(request(self.wire()), 0)
        except ConnectionError:
            tracer.wait(30)
            return False
        kill_traced(tracer)
        eventually(lambda: not self.is_listening())
        return True

    def test_a_creation_leaves_all_of_a_topic_or_none(self) -> None:
        self.stop(self.serve())
        for nth in range(2, 5):
            self.assertFalse(self.kill_during(lambda client: client.create("t", 4), MKDIR, nth))
            server, client = self.serve(), self.wire()
            self.assertEqual(client.partitions("t"), 0)
            self.assertEqual((client.create("t", 2), client.partitions("t")), (0, 2))
            self.assertEqual(client.delete("t"), 0)
            self.stop(server)

    def test_a_rename_that_fails_leaves_the_topic_and_its_commits(self) -> None:
        server = self.serve()
        self.fill("t", 2)
        self.stop(server)
        self.serve_traced(RENAME, "error=EIO")
        client = self.wire()
        self.assertEqual((client.commit("t", 1), client.delete("t")), (0, STORAGE_ERROR))
        self.assertEqual((client.partitions("t"), client.committed("t")), (2, 1))
        self.assertEqual(client.produce("t", batch(b"more"), 1), 0)


class Steps(FaultCase):
    """Each change to a topic is killed before each of the system calls that change or sync a file.

    `strace` counts calls for each thread, and a request may move between threads. So it only slows
    each call down, and the test kills the server when it sees the one that it is waiting for.
    """

    CALLS = "/^(mkdir|rename|unlink|rmdir|pwrite|ftruncate|f(data)?sync)"

    def setUp(self) -> None:
        super().setUp()
        server, client = self.serve("--segment-bytes", 100), self.wire()
        self.assertEqual(create_with(client, "t", 2, OLD_SETTINGS), 0)
        for sequence in range(3):
            self.assertEqual(client.produce("t", batch(b"%d" % sequence, sequence)), 0)
        self.assertEqual((client.produce("t", batch(b"other"), 1), client.commit("t", 1)), (0, 0))
        self.stop(server)
        self.original = shutil.move(self.root, self.scratch / "original")

    def assert_all_or_nothing(
        self, change: Callable[[Wire], int], look: Callable[[Wire], object], *states: object
    ) -> None:
        """`look` must see the first of the two `states` up to some step, and then the second."""
        unanswered = []
        for nth in count(1):
            shutil.copytree(self.original, self.root)
            is_answered = self.kill_at(nth, change)
            server = self.serve()
            state = look(self.wire())
            self.stop(server)
            self.assertEqual(self.warnings(), "", nth)
            penstock("log", "verify", self.root)
            self.assertEqual(list(self.root.glob("*-delete")), [])
            shutil.rmtree(self.root)
            self.assertIn(state, states[1:] if is_answered else states, nth)
            if is_answered:
                break
            unanswered.append(state)
        self.assertIn(states[0], unanswered)

    def kill_at(self, nth: int, change: Callable[[Wire], int]) -> bool:
        """Returns whether the change was answered before its `nth` call."""
        # A busy machine may make a kill late. The first must not be, and the later ones are many.
        delay = 60 if nth == 1 else 6
        tracer = self.serve_traced(self.CALLS, f"delay_enter={delay}ms", "--sync", "never")
        server, client = traced(tracer.pid), self.wire()
        # The steps of opening a log are no part of the change.
        client.fetch("t", range(2))

        def calls() -> int:
            return len(re.findall(r"(?m)^\d+ +\w+\(", (self.scratch / "trace").read_text()))

        last = calls() + nth
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(change, client)
            while not answer.done() and calls() < last:
                time.sleep(0.001)
            os.kill(server, signal.SIGKILL)
        tracer.wait(30)
        with suppress(ConnectionError):
            self.assertEqual(answer.result(), 0)
            return True
        return False

    def test_a_creation_with_settings(self) -> None:
        self.assert_all_or_nothing(
            lambda client: create_with(client, "u", 3, NEW_SETTINGS),
            lambda client: (client.partitions("u"), settings_of(client, "u")),
            (0, {}),
            (3, NEW_SETTINGS),
        )

    def test_a_change_of_settings(self) -> None:
        self.assert_all_or_nothing(
            lambda client: alter(client, "t", NEW_SETTINGS),
            lambda client: settings_of(client, "t"),
            OLD_SETTINGS,
            NEW_SETTINGS,
        )

    def test_an_addition_of_partitions(self) -> None:
        def look(client: Wire) -> tuple[int, int]:
            """What the crash has left must be no part of a later addition."""
            partitions = client.partitions("t")
            self.assertEqual(grow(client, "t", partitions + 1), 0)
            return partitions, client.partitions("t")

        self.assert_all_or_nothing(lambda client: grow(client, "t", 6), look, (2, 3), (6, 7))

    def test_a_deletion_of_records(self) -> None:
        def look(client: Wire) -> tuple[int, list[str]]:
            # This retry must not be stored, whether or not its batch is still there.
            self.assertEqual(client.produce("t", batch(b"1", 1)), 0)
            return start_of(client, "t"), self.values("t")

        self.assert_all_or_nothing(
            lambda client: delete_records(client, "t", 2), look, (0, ["0", "1", "2"]), (2, ["2"])
        )

    def test_a_deletion_of_a_topic_with_settings(self) -> None:
        def look(client: Wire) -> tuple[object, ...]:
            partitions = client.partitions("t")
            if partitions == 0:
                self.assertEqual(list(self.root.glob("t-*")), [])
                self.assertEqual(client.create("t", 2), 0)
            stored = self.values("t"), client.fetch("t", [1])[1]
            return partitions, settings_of(client, "t"), client.committed("t"), stored

        self.assert_all_or_nothing(
            lambda client: client.delete("t"),
            look,
            (2, OLD_SETTINGS, 1, (["0", "1", "2"], (0, batch(b"other")))),
            (0, {}, -1, ([], (0, b""))),
        )


class FullDisk(FaultCase):
    def test_deleting_a_topic_frees_space(self) -> None:
        self.root.mkdir()
        mount = f'mount -t tmpfs -o size=256k none "{self.root}" && exec "$@"'
        self.serve(through=["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"])
        client, large = self.fill("t", 2), batch(bytes(3000))
        self.assertEqual(client.commit("t", 1), 0)
        self.assertTrue(any(client.produce("t", large) for _ in range(200)))
        self.assertTrue(any(client.commit("t", 1, f"g{number}") for number in range(200)))
        self.assertEqual(client.delete("t"), 0)
        self.assertEqual(self.fill("t", 2).committed("t"), -1)

    def test_a_name_is_not_used_again_until_its_commits_can_be_forgotten(self) -> None:
        server = self.serve()
        client = self.fill("t", 2)
        self.assertEqual(client.commit("t", 1), 0)
        limit_file_size(server, 0)
        self.assertEqual((client.delete("t"), client.committed("t")), (0, -1))
        self.assertEqual([path.parent.name for path in self.root.glob("*/*.log")], [OFFSETS])
        self.assertEqual(client.create("t"), STORAGE_ERROR)
        limit_file_size(server, UNLIMITED)
        self.assertEqual(client.create("t"), 0)
        server.kill()
        server.wait()
        self.serve()
        self.assertEqual((self.wire().partitions("t"), self.wire().committed("t")), (1, -1))

    def test_a_log_that_has_stopped_is_opened_again(self) -> None:
        server, client = self.serve("--sync", "always"), self.wire()
        self.assertEqual((client.create("t"), client.produce("t", batch(b"0", 0))), (0, 0))
        # The batch fits, and the checkpoint's note of its sync does not.
        limit_file_size(server, 1000)
        self.assertEqual(client.produce("t", batch(b"1", 1)), STORAGE_ERROR)
        eventually(lambda: "the log has stopped" in self.warnings())
        limit_file_size(server, UNLIMITED)
        for sequence in (1, 2):
            self.assertEqual(client.produce("t", batch(b"%d" % sequence, sequence)), 0)
        self.assertEqual(self.values("t"), ["0", "1", "2"])

    def test_no_batch_passes_one_that_the_disk_refused(self) -> None:
        server, client = self.serve("--sync", "always"), self.wire()
        self.assertEqual(client.create("t"), 0)
        first, second = batch(b"0" * 3000, 0), batch(b"1", 1)
        # First the log cannot even be opened, and then it has room only for the second batch.
        for size in (0, 2000):
            limit_file_size(server, size)
            self.assertEqual(client.produce("t", first), STORAGE_ERROR)
            limit_file_size(server, UNLIMITED)
            self.assertEqual(client.produce("t", second), OUT_OF_ORDER)
        self.assertEqual((client.produce("t", first), client.produce("t", second)), (0, 0))
        self.assertEqual(self.values("t"), ["0" * 3000, "1"])


class SlowDisk(FaultCase):
    """One system call outlasts the test, on a server with one thread for requests."""

    def serve_slowly(self, calls: str, *options: object, only: Sequence[str]) -> Process:
        processors = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(processors)])
        try:
            return self.serve_traced(calls, "delay_enter=100s", *options, only=only)
        finally:
            os.sched_setaffinity(0, processors)

    def begin(self, request: Callable[[Wire], int]) -> threading.Thread:
        def send(client: Wire) -> None:
            with suppress(OSError):
                request(client)

        thread = threading.Thread(target=send, args=[self.wire()], daemon=True)
        thread.start()
        return thread

    def wait_for(self, call: str) -> None:
        eventually(lambda: call in (self.scratch / "trace").read_text())

    def assert_others_are_served(self, slow: threading.Thread) -> None:
        client = self.wire()
        for _ in range(20):
            self.assertEqual(client.partitions("other"), 1)
            self.assertEqual(client.fetch("other", [0])[0][0], 0)
        self.assertEqual((client.produce("other", batch(b"")), client.commit("other", 1)), (0, 0))
        self.assertTrue(slow.is_alive())

    def test_retention_delays_only_its_own_partition(self) -> None:
        self.serve_slowly(
            UNLINK, "--segment-bytes", 100, "--retention-bytes", 1, only=[f"t-0/{FIRST}"]
        )
        self.assertEqual(self.wire().create("other"), 0)
        self.assertEqual(self.fill("t", 1).produce("t", batch(b"rolls")), 0)
        self.wait_for("unlink")
        self.begin(lambda client: client.commit("t", 2))
        self.assert_others_are_served(self.begin(lambda client: client.produce("t", batch(b""))))

    def test_a_deletion_delays_no_other_topic(self) -> None:
        self.serve_slowly(UNLINK, only=["t-1"])
        self.fill("t", 2)
        deleting = self.begin(lambda client: client.delete("t"))
        self.wait_for("unlink")
        self.fill("other", 1)
        self.assert_others_are_served(deleting)

    def test_a_creation_delays_no_topic_that_exists(self) -> None:
        self.serve_slowly(MKDIR, only=["t-1"])
        self.fill("other", 1)
        creating = self.begin(lambda client: client.create("t", 2))
        self.wait_for("mkdir")
        self.assert_others_are_served(creating)

    def test_a_crowd_that_waits_for_the_disk_takes_few_threads_and_holds_up_no_reader(self) -> None:
        topics = [f"t{number}" for number in range(60)]
        tracer = self.serve_slowly(UNLINK, only=[f"{topic}-0/{FIRST}" for topic in topics])
        self.fill("other", 1)
        for topic in topics:
            self.fill(topic, 1)
        crowd = [self.begin(partial(delete_records, topic=it, offset=1)) for it in topics]
        eventually(lambda: (self.scratch / "trace").read_text().count("unlink") >= 12)
        client = self.wire()
        for _ in range(200):
            self.assertEqual(client.fetch("other", [0]), {0: (0, batch(b"record"))})
            self.assertLessEqual(len(os.listdir(f"/proc/{traced(tracer.pid)}/task")), 40)
        self.assertTrue(all(thread.is_alive() for thread in crowd))


class Limits(FaultCase):
    def test_a_fetch_of_600_partitions_is_served_with_1024_descriptors(self) -> None:
        self.serve("--sync", "never", through=["prlimit", "--nofile=1024"])
        client, unread = self.fill("t", 600), set(range(600))
        while unread:
            fetched = client.fetch("t", sorted(unread))
            self.assertEqual({code for code, _ in fetched.values()}, {0})
            served = {index for index, (_, batches) in fetched.items() if batches}
            self.assertTrue(served)
            unread -= served
        self.assertEqual(self.kcat("-C", "-e", "-q", "-t", "t"), ["record"] * 600)

    def test_it_closes_its_logs_and_ends_when_no_thread_can_be_started(self) -> None:
        stack = 256 << 20
        server = self.serve(through=["env", f"RUST_MIN_STACK={stack}"])
        self.fill("t", 1)
        pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[0])
        room = pages * resource.getpagesize() + stack // 2
        resource.prlimit(server.pid, resource.RLIMIT_AS, (room, room))
        self.stop(server)
        self.assertEqual(self.warnings(), "")
        # Closing writes the last entry of the time index.
        self.assertEqual((self.root / "t-0" / f"{0:020}.timeindex").stat().st_size, 12)

    def test_the_space_of_a_deleted_topic_returns_after_it_was_read_over_listen(self) -> None:
        url = f"tcp://127.0.0.1:{free_port()}"
        server = self.serve("--listen", url)
        client = self.fill("t", 1)
        self.assertEqual(penstock("log", "read", f"{url}/t-0"), b"record\n")
        self.assertEqual(client.delete("t"), 0)

        def deleted_files() -> str:
            words = ["find", f"/proc/{server.pid}/fd", "-lname", "*(deleted)"]
            return subprocess.run(words, capture_output=True, text=True).stdout

        eventually(lambda: not deleted_files(), 15)


class Damage(FaultCase):
    def test_a_changed_byte_is_found_by_a_client_that_checks_crcs(self) -> None:
        server = self.serve()
        self.fill("t", 1)
        self.stop(server)
        penstock("log", "append", self.root / "t-0", stdin=b"last\n")
        segment = self.root / "t-0" / f"{0:020}.log"
        segment.write_bytes(segment.read_bytes().replace(b"record", b"rekord"))
        self.serve()
        self.assertEqual(self.kcat("-C", "-e", "-t", "t"), ["rekord", "last"])
        with self.assertRaisesRegex(AssertionError, "failed CRC32C check"):
            self.kcat("-C", "-e", "-t", "t", "-X", "check.crcs=true")

    def test_damaged_settings_are_reported(self) -> None:
        server = self.serve()
        self.assertEqual(create_with(self.wire(), "t", 1, NEW_SETTINGS), 0)
        self.stop(server)
        (self.root / "t-0" / "penstock.topic").write_bytes(b"")
        self.serve()
        self.assertIn("the settings of t are lost", self.warnings())

    def test_each_loss_is_reported_with_its_partition(self) -> None:
        server = self.serve()
        closed = [f"closed{number}" for number in range(20)]
        for topic, partitions in {"cut": 1, "gap": 3, **dict.fromkeys(closed, 1)}.items():
            self.assertEqual(self.wire().create(topic, partitions), 0)
        client = self.wire()
        self.assertEqual(client.produce("gap", batch(b""), 2), 0)
        self.assertEqual((client.produce("cut", batch(b"record")), client.commit("cut", 1)), (0, 0))
        self.stop(server)
        sizes = {}
        for name in ("cut-0", OFFSETS):
            segment = self.root / name / f"{0:020}.log"
            sizes[name] = segment.stat().st_size
            segment.write_bytes(b"")
        shutil.rmtree(self.root / "gap-1")

        self.serve()
        client = self.wire()
        for topic in closed:
            shutil.rmtree(self.root / f"{topic}-0")
            self.assertEqual(client.fetch(topic, [0])[0][0], STORAGE_ERROR)
        client.fetch("cut", [0])
        expected = [f'{name}" has been cut: {size} bytes' for name, size in sizes.items()]
        expected += [f"{topic}-0 cannot be opened" for topic in closed]
        expected += ["gap-2 is not served, because gap-1 is missing"]
        for warning in expected:
            eventually(lambda: warning in self.warnings(), 10)  # noqa: B023

    def test_a_partition_that_lacks_a_segment_is_reported_and_can_be_deleted(self) -> None:
        server = self.serve("--segment-bytes", 100)
        client = self.fill("t", 2)
        self.assertEqual(client.produce("t", batch(b"rolls")), 0)
        self.stop(server)
        # Once it has started, so that it is the endpoint that notices, and not the command.
        self.serve("--listen", f"tcp://127.0.0.1:{free_port()}")
        eventually(lambda: "tcp://" in "".join(self.said))
        (self.root / "t-0" / f"{0:020}.log").unlink()
        client = self.wire()
        fetched = client.fetch("t", range(2))
        self.assertEqual(fetched, {0: (STORAGE_ERROR, b""), 1: (0, batch(b"record"))})
        eventually(lambda: "t-0 has lost records" in self.warnings(), 10)
        self.assertEqual(client.delete("t"), 0)

    def test_a_lost_snapshot_of_producers_is_reported_if_the_log_cannot_make_up_for_it(
        self,
    ) -> None:
        server = self.serve("--segment-bytes", 100, "--retention-bytes", 1)
        client = self.wire()
        self.assertEqual(client.create("t"), 0)
        self.assertEqual(
            (client.produce("t", batch(b"", 0)), client.produce("t", batch(b""))), (0, 0)
        )
        self.stop(server)
        (self.root / "t-0" / "penstock.producers").write_bytes(b"")
        self.serve()
        self.assertEqual(self.wire().produce("t", batch(b"", 1)), 0)
        eventually(lambda: 't-0/penstock.producers" is damaged' in self.warnings(), 10)
