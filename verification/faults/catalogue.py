"""The faults to plant, each with the one check that must catch it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    name: str
    # Arguments of cargo.
    build: list[str]
    run: list[str]
    under_loom: bool = False


def loom(model: str) -> Check:
    test = ["test", "--manifest-path", "verification/loom/Cargo.toml", "--lib"]
    # Loom may abort as it unwinds, which would lose captured output.
    return Check("loom", [*test, "--no-run"], [*test, model, "--", "--nocapture"], under_loom=True)


def core_test(binary: str, name: str) -> Check:
    test = ["test", "-p", "penstock-core", "--test", binary]
    return Check("a core test", [*test, "--no-run"], [*test, name])


SIMULATOR = Check(
    "the simulator",
    ["build", "-p", "penstock-simulator"],
    ["run", "-p", "penstock-simulator", "--", "0", "3000"],
)


@dataclass(frozen=True)
class Fault:
    name: str
    # Under the crate's `src`.
    file: str
    sound: str
    faulty: str
    check: Check
    # A regular expression that the check's output must match.
    symptom: str
    is_brief: bool = False
    crate: str = "core"


def in_ring(name: str, sound: str, faulty: str, symptom: str, is_brief: bool = False) -> Fault:
    name = f"weakened ordering in shared memory: {name}"
    return Fault(name, "rings.rs", sound, faulty, loom("shm::"), symptom, is_brief, "transport-shm")


FAULTS = [
    in_ring(
        "bytes are published with a relaxed store",
        "store(self.written, Ordering::Release)",
        "store(self.written, Ordering::Relaxed)",
        "Causality violation",
    ),
    in_ring(
        "room is published with a relaxed store",
        "store(self.read, Ordering::Release)",
        "store(self.read, Ordering::Relaxed)",
        "Causality violation",
    ),
    in_ring(
        "no fence comes before bytes are read",
        "before they are read.\n            fence(Ordering::Acquire);",
        "before they are read.",
        "Causality violation",
    ),
    in_ring(
        "no fence comes before bytes are overwritten",
        "before they are overwritten.\n            fence(Ordering::Acquire);",
        "before they are overwritten.",
        "Causality violation",
    ),
    in_ring(
        "the fence of the side that wakes is not sequentially consistent",
        "fence(Ordering::SeqCst);\n        let sleep",
        "fence(Ordering::AcqRel);\n        let sleep",
        "deadlock",
    ),
    in_ring(
        "the fence of the side that sleeps is not sequentially consistent",
        "self.show_sleep(waits);\n        fence(Ordering::SeqCst);",
        "self.show_sleep(waits);\n        fence(Ordering::AcqRel);",
        "deadlock",
        is_brief=True,
    ),
    Fault(
        "weakened ordering: the position is published with a relaxed store",
        "memory/segment/builder.rs",
        "store(self.start + len as u32, Ordering::Release)",
        "store(self.start + len as u32, Ordering::Relaxed)",
        loom("a_timed_flush_shows_only_bytes_that_are_complete"),
        "Causality violation",
        is_brief=True,
    ),
    Fault(
        "weakened ordering: the position is read with a relaxed load",
        "memory/segment/slice.rs",
        "header.published.load(Ordering::Acquire)",
        "header.published.load(Ordering::Relaxed)",
        loom("a_timed_flush_shows_only_bytes_that_are_complete"),
        "Causality violation",
    ),
    Fault(
        "weakened ordering: a free segment is taken with a relaxed swap",
        "memory/segment/free.rs",
        "self.top.swap(ptr::null_mut(), Ordering::AcqRel)",
        "self.top.swap(ptr::null_mut(), Ordering::Relaxed)",
        loom("a_free_stack_gives_each_segment_to_one_thread_and_loses_none"),
        "Causality violation|`left == right` failed",
    ),
    Fault(
        "weakened ordering: a cell is released with a relaxed store",
        "memory/cells.rs",
        "store(NOBODY, Ordering::Release)",
        "store(NOBODY, Ordering::Relaxed)",
        loom("a_cell_passes_from_one_holder_to_the_next_without_a_race"),
        "Causality violation",
    ),
    Fault(
        "weakened ordering: a signal leaves its inbox with a relaxed swap",
        "table/inbox.rs",
        "link.is_queued.swap(false, Ordering::AcqRel);",
        "link.is_queued.swap(false, Ordering::Relaxed);",
        loom("a_driver_sees_the_work_behind_every_signal"),
        "deadlock",
    ),
    Fault(
        "dropped wake-up: a read does not make the next flush count",
        "memory/segment/queue.rs",
        "first.is_flushed.swap(false, Ordering::AcqRel);",
        "",
        loom("the_last_flushed_record_arrives_with_no_timer"),
        "deadlock",
    ),
    Fault(
        "dropped wake-up: a writer does not hear that its segment is back",
        "shuffle/parts.rs",
        "self.outputs.waker(slot, Handle::Main).wake();",
        "",
        loom("a_segment_is_reused_only_after_it_has_been_read"),
        "deadlock",
    ),
    Fault(
        "dropped wake-up: a driver does not look for signals once it has left its waker",
        "shuffle/signals.rs",
        "!mailbox.inbox.is_empty()",
        "false",
        loom("a_reader_hears_of_each_buffer_and_its_driver_hears_of_each_credit"),
        "deadlock",
    ),
    Fault(
        "dropped wake-up: a channel that moves to a union forgets that it was ready",
        "shuffle/input/table.rs",
        "self.notify(index, is_urgent);",
        "",
        loom("a_channel_that_is_notified_as_it_moves_to_a_union_is_read_there"),
        "deadlock",
    ),
    Fault(
        "dropped wake-up: a reader does not hear that a channel is ready",
        "shuffle/input/table.rs",
        "return self.waker(slot, Handle::Main).wake(),",
        "return,",
        SIMULATOR,
        "a job hangs",
    ),
    Fault(
        "lost credit: a buffer size goes out in its place",
        "shuffle/input/remote.rs",
        "Some(size) => Some(ConsumerMessage::BufferSize(size)),",
        "Some(size) => (self.take_unannounced(), Some(ConsumerMessage::BufferSize(size))).1,",
        SIMULATOR,
        "a job hangs",
    ),
    Fault(
        "lost credit: a grant replaces what the producer had left",
        "shuffle/output/window.rs",
        "self.credit = self.credit.saturating_add(credit);",
        "self.credit = credit;",
        SIMULATOR,
        "a job hangs",
        is_brief=True,
    ),
    Fault(
        "early recycle: bytes that are being read do not count their segment",
        "memory/segment/slice.rs",
        "segment: Some(segment.retain())",
        "segment: None",
        SIMULATOR,
        r"record \d+ of channel \d+ is wrong",
    ),
    Fault(
        "early recycle: a kept buffer does not count its segment",
        "memory/segment/slice.rs",
        "segment: self.segment.as_ref().map(Segment::retain)",
        "segment: None",
        core_test("shuffle", "a_reader_that_keeps_every_buffer"),
        "a kept buffer was overwritten",
    ),
    Fault(
        "skipped sync: the active segment",
        "log/write/sync.rs",
        ".and_then(|()| storage.sync(FileKind::Log.of(self.last_segment)))",
        "",
        SIMULATOR,
        "what was synced is gone",
        is_brief=True,
    ),
    Fault(
        "skipped sync: the directory, after a roll",
        "log/write/sync.rs",
        "if rolled { storage.sync_directory() } else { Ok(()) }",
        "Ok(())",
        SIMULATOR,
        "what was synced is gone|records are missing",
    ),
    Fault(
        "failed sync: the next one is believed",
        "log/write/recovery.rs",
        "resync(storage, checkpoint, buffer)?;",
        "",
        SIMULATOR,
        "what was synced is gone",
        is_brief=True,
    ),
    Fault(
        "failed sync: what ext4 dropped is only written again in place",
        "log/write/resync.rs",
        "match storage.is_on_device(name, position)? {",
        "match None::<bool> {",
        SIMULATOR,
        "what was synced is gone|just recovered is damaged",
    ),
    Fault(
        "silent loss: a vanished first segment passes for retention",
        "log/format/checkpoint.rs",
        "checkpoint.gapless_from == u64::MAX",
        "true",
        SIMULATOR,
        "a loss looks like an end",
    ),
    Fault(
        "silent loss: a cut last segment passes for a shorter log",
        "log/read/extent.rs",
        "checkpoint.synced_size(last_segment) > Some(size)",
        "false",
        SIMULATOR,
        "a loss looks like an end",
    ),
    Fault(
        "index off by one: a fetch may start at the entry after its offset",
        "log/read/view.rs",
        "scanner.seek(self.storage, offset + 1)",
        "scanner.seek(self.storage, offset + 2)",
        SIMULATOR,
        "a batch is out of turn|what was synced is gone",
    ),
    Fault(
        "index off by one: a search skips the entry after its middle",
        "log/format/index.rs",
        "true => low = middle + 1,",
        "true => low = middle + 2,",
        core_test("log", "any_lookup_scans_at_most_one_interval_and_one_batch"),
        r"`left == right` failed: (Offset|Time)\(\d+\)",
    ),
    Fault(
        "compaction trusts records that are not durable",
        "log/write/compaction/mod.rs",
        "        self.sync()?;\n",
        "",
        SIMULATOR,
        "is gone|is damaged|failed by itself|come back",
    ),
    Fault(
        "a compacted segment is put in place before it is synced",
        "log/write/compaction/output.rs",
        "        self.file.sync()?;\n",
        "",
        SIMULATOR,
        "is damaged|failed by itself|Damaged",
    ),
    Fault(
        "segments are removed before what replaces them has its name for good",
        "log/write/staging.rs",
        "    storage.sync_directory()?;\n    remove_covered(storage, offsets)?;",
        "    remove_covered(storage, offsets)?;\n    storage.sync_directory()?;",
        SIMULATOR,
        "is damaged|failed by itself|Damaged",
    ),
    Fault(
        "an aborted record replaces a committed one",
        "log/write/compaction/pass.rs",
        "header.is_control() || self.survey.is_obsolete(&header)",
        "header.is_control()",
        SIMULATOR,
        "the last record of a key is gone",
    ),
]
