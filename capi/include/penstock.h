/* Penstock, the data plane of a stream processor. docs/c.md is the manual.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * These rules hold wherever a comment does not say otherwise.
 *
 * Codes      A call that can fail returns a penstock_code. Its outputs are valid only after
 *            PENSTOCK_OK. One that makes a handle sets that to NULL if it fails.
 * Arguments  A pointer that you pass stays yours, must be valid and unchanged during the call, and
 *            is not kept. It must not be NULL, except for `options` and for an array of length 0.
 *            Text is UTF-8 and ends in a zero byte. A path may be any bytes.
 * Handles    You own each handle, and free it once with its own function, which ignores NULL.
 *            Handles may be freed in any order and on any thread, but not during a call on them.
 * Loans      A pointer that the library gives you, other than a handle, is lent. Do not free it,
 *            and do not write through it if it is const. Its comment says how long it is valid.
 * Threads    Each type of handle says whether threads may use it at once. Any may move between
 *            threads. None may be used in the child of a fork.
 * Timeouts   `timeout_ms` is in milliseconds. With 0 the call returns at once, and with a negative
 *            one it waits for ever. When it passes, the call returns PENSTOCK_AGAIN.
 * Structs    Zero a struct before you fill it in. Later versions take new fields out of `reserved`,
 *            where zero keeps today's meaning, so its size never changes.
 * Callbacks  A callback must return: it must neither throw nor longjmp. It cannot use the handle
 *            that is calling it.
 * Signals    The library installs no handler, and never raises SIGPIPE.
 */

#ifndef PENSTOCK_H
#define PENSTOCK_H

/* Generated with cbindgen:0.29.4 */

/* This file is generated. Change the sources in capi/src instead. */

#include <stddef.h>
#include <stdint.h>

// The version of this header: major * 1000000 + minor * 1000 + patch.
#define PENSTOCK_VERSION_NUMBER 1000

// The call did what was asked. This and the next constants are the values of penstock_code.
#define PENSTOCK_OK 0

// The timeout passed first. Call again to go on.
#define PENSTOCK_AGAIN 1

// There is nothing more: the stream has ended well, or the index is past the last.
#define PENSTOCK_END 2

// The timeout passed before the last piece of a large record or a restore. The writer takes nothing
// else until the same call has been repeated with the same bytes, and has completed.
#define PENSTOCK_PARTIAL 3

// An argument or an option is null, malformed or out of range.
#define PENSTOCK_INVALID -1

// The call is out of order for its handle, and did nothing.
#define PENSTOCK_MISUSE -2

// Penstock has a bug. The handles that the call was given can only be freed.
#define PENSTOCK_PANIC -3

// One channel has failed, or one fetch from a log. The others carry on.
#define PENSTOCK_CHANNEL_FAILED -4

// Every channel of the gate is over, and at least one has failed. This takes the place of
// PENSTOCK_END, for ever.
#define PENSTOCK_INCOMPLETE -5

// The node has too little memory, or one of its tables is full.
#define PENSTOCK_NO_ROOM -6

// The record or event is beyond a limit, and none of it was written.
#define PENSTOCK_TOO_LARGE -7

// The partition is open already, or another writer has the directory.
#define PENSTOCK_IN_USE -8

// The node has been closed.
#define PENSTOCK_CLOSED -9

// The operating system refused something, such as an address, a file or disk space.
#define PENSTOCK_SYSTEM -10

// This build of the library lacks a feature.
#define PENSTOCK_UNSUPPORTED -11

// The data in flight is damaged, or belongs elsewhere. None of it was used.
#define PENSTOCK_CANNOT_RESTORE -12

// A log or an edge on disk cannot do what was asked. The cause says why.
#define PENSTOCK_STORAGE -13

// The error has no cause beyond its code.
#define PENSTOCK_CAUSE_NONE 0

// The cause has no number in this version. The message describes it.
#define PENSTOCK_CAUSE_OTHER 1

// The producer gave up.
#define PENSTOCK_CAUSE_PRODUCER_FAILED 2

// The writer was freed without being finished.
#define PENSTOCK_CAUSE_PRODUCER_DROPPED 3

// A record larger than a segment was begun and not completed.
#define PENSTOCK_CAUSE_RECORD_ABANDONED 4

// The consumer gave up.
#define PENSTOCK_CAUSE_CONSUMER_FAILED 5

// The gate was freed before it had read, or acknowledged, everything.
#define PENSTOCK_CAUSE_CONSUMER_DROPPED 6

// The attempt was cancelled on the node at either end.
#define PENSTOCK_CAUSE_CANCELLED 7

// The node at either end was closed.
#define PENSTOCK_CAUSE_NODE_CLOSED 8

// The partition was not opened in time, or has been read to its end and forgotten.
#define PENSTOCK_CAUSE_PARTITION_NOT_FOUND 9

// The subpartition's index is too high.
#define PENSTOCK_CAUSE_NO_SUCH_SUBPARTITION 10

// Another consumer has claimed the subpartition.
#define PENSTOCK_CAUSE_ALREADY_CLAIMED 11

// The producer's node serves as many channels as it can.
#define PENSTOCK_CAUSE_TOO_MANY_REQUESTS 12

// A record exceeds the consumer's `record_size_max`.
#define PENSTOCK_CAUSE_RECORD_TOO_LARGE 13

// No connection could be made in time.
#define PENSTOCK_CAUSE_UNREACHABLE 14

// The two nodes do not have the same token.
#define PENSTOCK_CAUSE_WRONG_TOKEN 15

// The connection broke.
#define PENSTOCK_CAUSE_CONNECTION_LOST 16

// Not even a heartbeat arrived within the peer timeout.
#define PENSTOCK_CAUSE_PEER_SILENT 17

// The peer sent something that no Penstock node would.
#define PENSTOCK_CAUSE_PROTOCOL 18

// The connection was closed to make room for another.
#define PENSTOCK_CAUSE_LINK_EVICTED 19

// There is no log of that name.
#define PENSTOCK_CAUSE_NO_SUCH_LOG 20

// The offset has been deleted, or not yet written.
#define PENSTOCK_CAUSE_OUT_OF_RANGE 21

// Records that were read have since been truncated away, or lost in a crash.
#define PENSTOCK_CAUSE_LOG_TRUNCATED 22

// The position is of another log, perhaps an earlier one of the same name.
#define PENSTOCK_CAUSE_OTHER_LOG 23

// The log is damaged, or its storage has failed.
#define PENSTOCK_CAUSE_LOG_UNREADABLE 24

// The partition is on a logged edge, and was asked for as a pipelined one.
#define PENSTOCK_CAUSE_LOGGED 25

// The partition is on a batch edge, and was asked for as a pipelined one.
#define PENSTOCK_CAUSE_BATCH 26

// What a batch edge's producer wrote is missing or damaged, so it must be run again.
#define PENSTOCK_CAUSE_OUTPUT_LOST 27

// The edge has used up its disk budget.
#define PENSTOCK_CAUSE_DISK_BUDGET 28

// A logged edge or a batch edge could not be appended to.
#define PENSTOCK_CAUSE_LOG_UNWRITABLE 29

// A `timeout_ms` that never passes, as any negative one.
#define PENSTOCK_FOREVER -1

// Divides the records of one checkpoint from those of the next, and stays behind the former.
#define PENSTOCK_EVENT_ALIGNED_BARRIER 1

// A barrier that overtakes queued records once `overtake_after_us` has passed, which may be 0.
#define PENSTOCK_EVENT_UNALIGNED_BARRIER 2

// The checkpoint will not complete.
#define PENSTOCK_EVENT_CANCEL 3

// No later record is older than `watermark`.
#define PENSTOCK_EVENT_WATERMARK 4

// Watermarks should not wait for this producer.
#define PENSTOCK_EVENT_IDLE 5

// Undoes PENSTOCK_EVENT_IDLE.
#define PENSTOCK_EVENT_ACTIVE 6

// No more records will come, though barriers may.
#define PENSTOCK_EVENT_END_OF_DATA 7

// Bytes of your own: at most 32 KiB, and at most a segment.
#define PENSTOCK_EVENT_CUSTOM 8

// There is no key, and the route alone decides.
#define PENSTOCK_KEY_NONE 0

// An int32_t, which goes where Flink and Kafka put a Java Integer.
#define PENSTOCK_KEY_I32 1

// An int64_t, which goes where they put a Long.
#define PENSTOCK_KEY_I64 2

// UTF-8 text, which goes where they put a String.
#define PENSTOCK_KEY_STRING 3

// Any bytes, which go where they put a byte array.
#define PENSTOCK_KEY_BYTES 4

// A uint32_t that is the key's hash, by any function.
#define PENSTOCK_KEY_HASH 5

// A uint32_t that is the subpartition itself, whatever the route.
#define PENSTOCK_KEY_SUBPARTITION 6

// An edge that lives in memory, and pushes back on its producer.
#define PENSTOCK_EDGE_PIPELINED 0

// An edge that has a log for each subpartition.
#define PENSTOCK_EDGE_LOGGED 1

// An edge that has two files for each producer.
#define PENSTOCK_EDGE_BATCH 2

// Everything to the first consumer. With one consumer, this is Flink's forward route.
#define PENSTOCK_ROUTE_GLOBAL 0

// To each consumer in turn, from a random start.
#define PENSTOCK_ROUTE_REBALANCE 1

// In turn to this producer's share of the consumers. See penstock_route_rescale_source().
#define PENSTOCK_ROUTE_RESCALE 2

// Each record to a consumer drawn at random.
#define PENSTOCK_ROUTE_RANDOM 3

// Every record to every consumer.
#define PENSTOCK_ROUTE_BROADCAST 4

// By key groups, as Flink's keyBy.
#define PENSTOCK_ROUTE_KEY 5

// As Kafka's Java producer partitions records that have a key.
#define PENSTOCK_ROUTE_KAFKA_KEY 6

// By the route's `choose`.
#define PENSTOCK_ROUTE_CUSTOM 7

// One or more records of one channel.
#define PENSTOCK_ITEM_RECORDS 1

// An event that is merged from all channels, or one channel's custom event.
#define PENSTOCK_ITEM_EVENT 2

// The gate's part in checkpoint `event.checkpoint` is complete. Store `in_flight` with it.
#define PENSTOCK_ITEM_SAVED 3

// A watermark, a change of idleness or the end of data, merged from the channels of one input.
#define PENSTOCK_ITEM_INPUT_EVENT 4

// Every channel of one input has ended, and none has failed.
#define PENSTOCK_ITEM_INPUT_ENDED 5

// Yields events and the other kinds of item too. Without this they are skipped.
#define PENSTOCK_READ_EVENTS 1

// Yields the next record and all that follow it in its buffer, up to the next event. All of them
// count as read, also for a position and a checkpoint.
#define PENSTOCK_READ_BULK 2

// As PENSTOCK_READ_BULK, but records that have one size and are evenly spaced come strided.
#define PENSTOCK_READ_STRIDED 4

// Reads records from any number of local and remote channels, a buffer from each in turn. One
// thread at a time may use it. What it lends is valid until the next call on it, other than
// penstock_gate_position().
typedef struct penstock_gate penstock_gate;

// A durable log, whose files are those of a Kafka partition. Any number of threads may use it at
// once. Its calls block on the disk.
typedef struct penstock_log penstock_log;

// Reads a log's records in order, and checks every CRC. One thread at a time may use it.
typedef struct penstock_log_reader penstock_log_reader;

// A snapshot of a node. The structs that it lends are valid until it is freed, and later versions
// may add fields at their ends. Any number of threads may use it at once.
typedef struct penstock_metrics penstock_metrics;

// One pool of memory, and the connections that it shares with other nodes. Any number of threads
// may use it at once.
typedef struct penstock_node penstock_node;

// Named settings. The call that is given them checks them, refuses any name that it does not know,
// and keeps nothing of them. NULL stands for the defaults. Any number of threads may pass them to
// calls at once, while none sets one.
typedef struct penstock_options penstock_options;

// The records that were in flight on one edge at one checkpoint, for a job that restores it with
// another parallelism. One thread at a time may use it.
typedef struct penstock_saved_edge penstock_saved_edge;

// The files of a logged or batch partition, which consumers can read for as long as this is kept.
// Any number of threads may use it at once, also while its writer writes.
typedef struct penstock_stored penstock_stored;

// Tells how a writer, a gate or an acknowledgement turns out. One thread at a time may use it,
// which need not be the one that uses the writer or gate.
typedef struct penstock_watch penstock_watch;

// Writes records to the subpartitions of one partition, each of which one consumer reads in order.
// One thread at a time may use it.
typedef struct penstock_writer penstock_writer;

// What a call returns. Zero is success. A positive code is an ordinary outcome, and a negative one
// is an error, which penstock_last_error() describes. Later versions may add errors.
typedef int32_t penstock_code;

// What a program can act on in an error. The library lends it, and may add fields at its end.
typedef struct penstock_failure {
    // What the call returned.
    penstock_code code;
    // One of PENSTOCK_CAUSE_*. Both ends of a channel learn the same one.
    int32_t cause;
    // The index of the gate's source, or of the writer's subpartition, that failed. Otherwise -1.
    int64_t channel;
    // With PENSTOCK_NO_ROOM, how much to add to the option `memory`, if that is what is short.
    uint64_t missing_bytes;
    // With PENSTOCK_CAUSE_OUT_OF_RANGE, the log's first offset.
    uint64_t start_offset;
    // With PENSTOCK_CAUSE_OUT_OF_RANGE, the log's end. With PENSTOCK_CAUSE_LOG_TRUNCATED, the offset
    // that it was cut back to.
    uint64_t end_offset;
} penstock_failure;

// Returns the subpartition of a record, which must be below `consumers`. `data` is the key, with a
// number in big-endian order, or the record if it has none, and is lent until this returns. It runs
// within the call that needs it, on that thread, and may be asked about one record more than once.
typedef uint32_t (*penstock_choose_fn)(void *context,
                                       const void *data,
                                       size_t len,
                                       uint32_t consumers);

// How many consumers an edge has, and which one each record goes to. Fields that its kind does not
// use are ignored.
typedef struct penstock_route {
    // One of PENSTOCK_ROUTE_*.
    int32_t kind;
    // From 1 to 1048576.
    uint32_t consumers;
    // By key: from `consumers` to 32768, or 0 for Flink's default.
    uint32_t key_groups;
    // To rescale: how many producers the edge has.
    uint32_t producers;
    // A custom route's function.
    penstock_choose_fn choose;
    // What `choose` is given. It stays yours, and must be valid until the writer is freed.
    void *context;
    // Must be zero.
    uint64_t reserved[2];
} penstock_route;

// What routes one record. It is not written. Fields that its kind does not use are ignored, and it
// grows by new kinds.
typedef struct penstock_key {
    // One of PENSTOCK_KEY_*.
    int32_t kind;
    // The value of a key that is a number. It must be within the range of its kind.
    int64_t number;
    // The value of a key that is a string or bytes. It needs no zero at its end.
    const void *data;
    // The length of `data`.
    size_t len;
} penstock_key;

// Names what one producer writes to one edge, in one attempt.
typedef struct penstock_partition {
    // The edge's name, of at most 63 bytes. On disk it is 1 to 40 ASCII letters, digits, _ and -.
    const char *edge;
    // Which of the edge's producers writes it.
    uint32_t producer;
    // Counts the job's restarts, so that old and new never meet.
    uint32_t attempt;
    // Tells apart the jobs that share a node.
    uint64_t job;
    // Must be zero.
    uint64_t reserved[2];
} penstock_partition;

// Values side by side, as in an Arrow array without nulls. Set one of `size`, `offsets` and
// `large_offsets`.
typedef struct penstock_column {
    // The values' bytes. Numbers that are keys must be aligned for their type.
    const void *data;
    // How many values there are.
    size_t count;
    // The size of each value, if they have one.
    size_t size;
    // `count` + 1 offsets. Value i runs from `offsets[i]` up to `offsets[i + 1]` in `data`.
    const int32_t *offsets;
    // The same with 64 bits.
    const int64_t *large_offsets;
    // With offsets, the length of `data`, which they are checked against.
    size_t data_len;
    // Must be zero.
    uint64_t reserved[2];
} penstock_column;

// An event. What a gate yields can be passed straight on to a writer.
typedef struct penstock_event {
    // One of PENSTOCK_EVENT_*.
    int32_t kind;
    // At the end of data, this is not 0 if pending timers and windows are to fire.
    int32_t drain;
    // The checkpoint of a barrier or a cancel marker. It must rise from each barrier to the next.
    uint64_t checkpoint;
    // How long an unaligned barrier stays aligned. A gate reports what is left of that time.
    uint64_t overtake_after_us;
    // The time of a watermark.
    int64_t watermark;
    // The bytes of a custom event.
    const void *data;
    // The length of `data`.
    size_t len;
    // Must be zero.
    uint64_t reserved[2];
} penstock_event;

// Some bytes. This struct never changes.
typedef struct penstock_bytes {
    // The first byte.
    const void *data;
    // How many there are.
    size_t len;
} penstock_bytes;

// A place in a log, to store and to resume at. All zeroes is the very first record. This struct
// never changes.
typedef struct penstock_position {
    // The log's identity. With 0, the position is a bare offset, which is not checked against it.
    uint64_t log;
    // The next offset to read.
    uint64_t offset;
    // Rises whenever the log is truncated or recovers from a crash.
    uint32_t epoch;
} penstock_position;

// Where one channel of a gate reads from.
typedef struct penstock_source {
    // The producer's node: a URL to dial, the name of a node that dials this one, or "local".
    const char *node;
    // The producer's partition.
    struct penstock_partition partition;
    // Which of its subpartitions to read.
    uint32_t subpartition;
    // On a batch edge, how many of the next subpartitions to read along with it. Otherwise 0.
    uint32_t further_subpartitions;
    // On a logged edge, where to read or what to acknowledge. Otherwise zeroes.
    struct penstock_position position;
    // Must be zero.
    uint64_t reserved[2];
} penstock_source;

// What a gate yields. The gate lends it and all that it points to, and later versions may add
// fields at its end. Fields that its kind does not use are zero. Skip a kind that you do not know.
typedef struct penstock_item {
    // One of PENSTOCK_ITEM_*.
    int32_t kind;
    // The source of the records or the custom event. In a union, the sources are counted through.
    uint32_t channel;
    // Which input of a union it came through or is about, counted from 0.
    uint32_t input;
    // How many records there are.
    size_t count;
    // Each record, unless they are strided.
    const struct penstock_bytes *records;
    // If the records are strided, record i is the `size` bytes at `data` + i * `stride`. They are
    // only as aligned as their writer's option says.
    const void *data;
    // The size of each strided record.
    size_t size;
    // This is above 0 if the records are strided.
    size_t stride;
    // The event.
    struct penstock_event event;
    // What the checkpoint's barrier overtook here. Those records are still yielded as usual.
    struct penstock_bytes in_flight;
} penstock_item;

// Fills in `key` with the very key that a saved record was written with. The record is lent until
// the deal returns. The key's bytes must be valid until this is called again or the deal returns.
typedef void (*penstock_key_fn)(void *context,
                                const void *data,
                                size_t len,
                                struct penstock_key *key);

// One header of a log's record. This struct never changes.
typedef struct penstock_header {
    // Its key, which is text by convention.
    struct penstock_bytes key;
    // Its value. A `data` of NULL is Kafka's null, which differs from empty.
    struct penstock_bytes value;
} penstock_header;

// A record of a log. One that a reader lends can be appended as it is.
typedef struct penstock_log_record {
    // Its key. A `data` of NULL is Kafka's null, which differs from empty.
    struct penstock_bytes key;
    // Its value, which may be null in the same way.
    struct penstock_bytes value;
    // Its headers, in order.
    const struct penstock_header *headers;
    // How many headers it has.
    size_t header_count;
    // Its place in its log. Appending ignores this.
    uint64_t offset;
    // Milliseconds since 1970.
    int64_t timestamp;
    // If this is 0 the record has no `timestamp`, and appending gives it the present time.
    int32_t has_timestamp;
    // Must be zero.
    uint64_t reserved[2];
} penstock_log_record;

// How much of a node's memory and tables is taken.
typedef struct penstock_usage {
    // The largest record that is read in place, or can be reserved.
    uint32_t segment_size;
    // How many segments the pool has, with those that are set aside for links.
    uint32_t segments;
    // Segments that hold data, or are lent to a transport.
    uint32_t segments_in_use;
    // Segments that open partitions and gates are sure of, in use or not.
    uint32_t segments_guaranteed;
    // Segments that are held or promised beyond any guarantee.
    uint32_t segments_borrowed;
    // Partitions that are open or still being read.
    uint32_t partitions;
    // Their subpartitions.
    uint32_t subpartitions;
    // Gates that are open or still telling their producers that they closed.
    uint32_t gates;
    // Their channels.
    uint32_t channels;
    // Channels of other nodes that read from this one, or wait to.
    uint32_t requests;
    // Connections to other nodes, open or awaited.
    uint32_t links;
} penstock_usage;

// One subpartition, as its producer sees it.
typedef struct penstock_output_metrics {
    // Its partition.
    struct penstock_partition partition;
    // Its index there.
    uint32_t subpartition;
    // 1 if a consumer has asked for it.
    int32_t is_claimed;
    // The buffers that a remote consumer has room for, or -1 if there is none.
    int64_t credit;
    // The buffers that are ready and have not been sent.
    uint32_t backlog;
    // The records that have been written.
    uint64_t records;
    // The bytes that have been sent, framing included.
    uint64_t bytes;
    // How long the writer has had no room here.
    uint64_t back_pressured_us;
} penstock_output_metrics;

// One channel of a gate.
typedef struct penstock_input_metrics {
    // The partition that it reads.
    struct penstock_partition partition;
    // The subpartition.
    uint32_t subpartition;
    // The number of its gate or union, as in penstock_gate_metrics.
    uint32_t gate;
    // Its index among that one's sources.
    uint32_t channel;
    // 1 if the reader, or a barrier, has paused it.
    int32_t is_paused;
    // The buffers that a remote producer may send, or -1 for a local one.
    int64_t credit;
    // The buffers that have arrived and have not been read.
    uint32_t queued;
    // The buffers that the producer last had ready.
    uint32_t backlog;
    // The records that have been read, counted a buffer at a time.
    uint64_t records;
    // The bytes that have been read, framing included.
    uint64_t bytes;
} penstock_input_metrics;

// One gate, or union of gates.
typedef struct penstock_gate_metrics {
    // Tells it from the others that are open. A later gate may get the same number.
    uint32_t gate;
    // The size of buffer that it asks its producers for if it debloats, or else 0.
    uint32_t buffer_size;
    // How long it has had nothing for its reader.
    uint64_t idle_us;
    // How long it has kept channels paused for a barrier.
    uint64_t aligning_us;
} penstock_gate_metrics;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0". The text is static.
const char *penstock_version(void);

// The library's PENSTOCK_VERSION_NUMBER, which may be higher than the header's.
uint32_t penstock_version_number(void);

// Returns PENSTOCK_UNSUPPORTED unless this build has the feature: "gzip", "lz4", "rdma", "serial",
// "shm", "snappy", "tls" or "zstd".
penstock_code penstock_check_feature(const char *name);

// Describes this thread's last error, in UTF-8. It is never NULL, and is empty before the first.
// The text is lent to this thread until its next error.
const char *penstock_last_error(void);

// The details of this thread's last error. It is never NULL, and is lent to this thread until its
// next error.
const struct penstock_failure *penstock_last_failure(void);

// Makes a set of options in which none is set.
penstock_code penstock_options_new(struct penstock_options **options);

// Sets an option, in place of any earlier value. Only `listen`, `listener_fd` and `keep_connected`
// add to theirs. A number is given in decimal, and a switch as "0" or "1".
penstock_code penstock_options_set(struct penstock_options *options,
                                   const char *name,
                                   const char *value);

// As penstock_options_set(), for a number or a switch.
penstock_code penstock_options_set_int(struct penstock_options *options,
                                       const char *name,
                                       int64_t value);

// Frees the options.
void penstock_options_free(struct penstock_options *options);

// Maps the node's memory, starts listening, and starts its I/O threads.
//
// Options: memory, segment_size, record_size_max, channels, fetches, links, join_memory, spill_dir,
// serve_logs_in, listen, listener_fd, advertise, keep_connected, token, tls_chain, tls_key,
// tls_authorities, fall_back_to_tcp, connect_timeout_ms, peer_timeout_ms, io_threads, shm_spin_us,
// rdma_spin_us, rdma_window, rdma_pinned_file_bytes, rdma_ack_timeout_ms, rdma_traffic_class.
penstock_code penstock_node_start(const struct penstock_options *options,
                                  struct penstock_node **node);

// What gates name this node by: the advertised URL, or else the first that it listens on, or else
// a unique name. The text is lent until the handle is freed.
penstock_code penstock_node_url(const struct penstock_node *node, const char **url);

// One of the URLs that the node listens on, with its real port, or PENSTOCK_END past the last. The
// text is lent until the handle is freed.
penstock_code penstock_node_listening(const struct penstock_node *node,
                                      size_t index,
                                      const char **url);

// Does the node's I/O on this thread, until the timeout has passed or a call of this thread that
// timed out is worth repeating. It returns PENSTOCK_OK either way, and may return early.
penstock_code penstock_node_poll(const struct penstock_node *node, int32_t timeout_ms);

// A descriptor that is readable when the node has work, after penstock_node_prepare_wait(). It is
// lent until the handle is freed. Only wait on it: do not read or close it.
penstock_code penstock_node_fd(const struct penstock_node *node, int *fd);

// For an event loop of your own. Call it just before each wait for the node's descriptor, on the
// thread whose calls timed out. Wait at most `timeout_ms`, which is -1 for no limit, and then call
// penstock_node_poll() with a timeout of 0. A node serves one such loop.
penstock_code penstock_node_prepare_wait(const struct penstock_node *node, int32_t *timeout_ms);

// Fails every writer and channel of one attempt that is open on this node, and tells their other
// ends. Calls that are waiting on them return.
penstock_code penstock_node_cancel(const struct penstock_node *node,
                                   uint64_t job,
                                   uint32_t attempt);

// Fails every channel that is still open, stops listening, and waits for the peers to hear, which
// takes at most a second. After PENSTOCK_AGAIN the node goes on closing. Every handle must still be
// freed.
penstock_code penstock_node_close(const struct penstock_node *node, int32_t timeout_ms);

// Frees the handle. The node runs on until every handle that was opened on it is freed too.
// Freeing the last of them closes it, which can block for a second.
void penstock_node_free(struct penstock_node *node);

// The key group of `key` on a PENSTOCK_ROUTE_KEY.
penstock_code penstock_route_key_group(const struct penstock_route *route,
                                       const struct penstock_key *key,
                                       uint32_t *group);

// The key groups that a consumer of a PENSTOCK_ROUTE_KEY owns: from `first` up to, but not
// including, `end`.
penstock_code penstock_route_key_group_range(const struct penstock_route *route,
                                             uint32_t consumer,
                                             uint32_t *first,
                                             uint32_t *end);

// One of the producers that a consumer of a PENSTOCK_ROUTE_RESCALE reads, with the subpartition to
// ask it for, or PENSTOCK_END past the last.
penstock_code penstock_route_rescale_source(const struct penstock_route *route,
                                            uint32_t consumer,
                                            size_t index,
                                            uint32_t *producer,
                                            uint32_t *subpartition);

// Sends what has been written on its way, without waiting for it to arrive. It fails if any
// subpartition has, after flushing the others.
penstock_code penstock_writer_flush(struct penstock_writer *writer);

// Ends every subpartition at once, and then waits until the consumers have everything or, on an
// edge on disk, until the files have. It fails as soon as any subpartition has. Call it again to
// wait longer.
penstock_code penstock_writer_finish(struct penstock_writer *writer, int32_t timeout_ms);

// Fails every subpartition, and tells the consumers why. Records that they have not read may be
// dropped. It may be called with a record reserved or partly written.
penstock_code penstock_writer_fail(struct penstock_writer *writer, const char *reason);

// Makes a watch, by which another thread can learn of a failure while the writer is busy or quiet.
// A writer has one at a time.
penstock_code penstock_writer_watch(struct penstock_writer *writer, struct penstock_watch **watch);

// Frees the writer. Unless it has been finished, that fails its channels. What a finished writer
// wrote can still be read for as long as its node runs.
void penstock_writer_free(struct penstock_writer *writer);

// Opens a partition of a pipelined edge. Its consumers may have asked for it already, or ask later.
//
// Options: flush_ms, alignment, segments_per_subpartition, segments_per_subpartition_max,
// floating_segments, overdraft, barriers_in_stream.
penstock_code penstock_writer_open(const struct penstock_node *node,
                                   const struct penstock_partition *partition,
                                   const struct penstock_route *route,
                                   const struct penstock_options *options,
                                   struct penstock_writer **writer);

// Opens a partition of a logged edge, with a log in `directory` for each subpartition. It blocks on
// the disk, and may start a thread. Consumers can read the logs until `stored` is freed.
//
// Options: restore, which must be set; disk_budget, wait_for_disk, compression, without_syncs; and
// those of penstock_writer_open().
penstock_code penstock_writer_open_logged(const struct penstock_node *node,
                                          const struct penstock_partition *partition,
                                          const struct penstock_route *route,
                                          const char *directory,
                                          const struct penstock_options *options,
                                          struct penstock_writer **writer,
                                          struct penstock_stored **stored);

// Opens a partition of a batch edge, with two files in `directory`. It blocks on the disk, and
// starts a thread. Consumers can read the files until `stored` is freed.
//
// Options: memory, disk_budget, compression, durable.
penstock_code penstock_writer_open_batch(const struct penstock_node *node,
                                         const struct penstock_partition *partition,
                                         const struct penstock_route *route,
                                         const char *directory,
                                         const struct penstock_options *options,
                                         struct penstock_writer **writer,
                                         struct penstock_stored **stored);

// Copies one record to where the route puts `key`, which may be NULL. It waits for room.
//
// A record that fits a segment is written wholly or, with PENSTOCK_AGAIN, not at all. If the
// timeout passes during a larger one, the call returns PENSTOCK_PARTIAL.
penstock_code penstock_writer_write(struct penstock_writer *writer,
                                    const struct penstock_key *key,
                                    const void *data,
                                    size_t len,
                                    int32_t timeout_ms);

// Picks the subpartition of the next record, for penstock_writer_reserve(), and moves the route on.
// `key` may be NULL, and a custom route is then given no bytes.
penstock_code penstock_writer_select(struct penstock_writer *writer,
                                     const struct penstock_key *key,
                                     uint32_t *subpartition);

// Waits for room for a record of up to `len` bytes, and lends it: in the segment, zeroed and at the
// writer's alignment. More than a segment is PENSTOCK_TOO_LARGE.
//
// The room is yours until you commit, unreserve, fail or free. The writer takes no other call.
penstock_code penstock_writer_reserve(struct penstock_writer *writer,
                                      uint32_t subpartition,
                                      size_t len,
                                      void **data,
                                      int32_t timeout_ms);

// Writes the first `len` reserved bytes as a record. If that is more than was reserved, the call
// fails and the reservation stays.
penstock_code penstock_writer_commit(struct penstock_writer *writer, size_t len);

// Gives up the reservation, and writes nothing.
penstock_code penstock_writer_unreserve(struct penstock_writer *writer);

// Copies the records from number `*written` on, just as one penstock_writer_write() for each would.
//
// Set `*written` to 0 for new records. The call adds those that it takes, whatever it returns, so
// an error is that of record `*written`, and repeating the call goes on there. `keys` has one key
// of `key_kind` for each record. With PENSTOCK_KEY_NONE it must be NULL.
penstock_code penstock_writer_write_bulk(struct penstock_writer *writer,
                                         int32_t key_kind,
                                         const struct penstock_column *keys,
                                         const struct penstock_column *records,
                                         size_t *written,
                                         int32_t timeout_ms);

// Writes an event to every subpartition that has not failed or, with PENSTOCK_AGAIN, to none.
//
// A barrier or a cancel marker needs no room, and sends everything before it on its way. Other
// events wait for room and for a flush, as records do.
penstock_code penstock_writer_write_event(struct penstock_writer *writer,
                                          const struct penstock_event *event,
                                          int32_t timeout_ms);

// The data in flight that the last barrier has overtaken here, as bytes to store with the
// checkpoint. Take it once, before the next barrier and before finishing. It waits only for a
// barrier that is aligned for a time. The bytes are lent until this is called again or the writer
// is freed.
penstock_code penstock_writer_take_in_flight(struct penstock_writer *writer,
                                             struct penstock_bytes *in_flight,
                                             int32_t timeout_ms);

// Writes again what a writer with the same route saved. Call it once, before writing anything.
// It waits for room, so the consumers must run. If the timeout passes, it returns PENSTOCK_PARTIAL.
penstock_code penstock_writer_restore(struct penstock_writer *writer,
                                      const void *data,
                                      size_t len,
                                      int32_t timeout_ms);

// Waits until none of the writer's `overdraft` is in use, so that that many segments can be written
// without waiting. With no overdraft, it waits until no subpartition is out of room.
penstock_code penstock_writer_wait_available(struct penstock_writer *writer, int32_t timeout_ms);

// Moves the channels of `other` behind those of `gate`, as its next input, so that one reader waits
// on both. They must be of one node, and `other` must be neither read from nor watched yet.
//
// Afterwards `other` can only be freed, which does not affect the union. If the union is refused
// for one of those reasons, the channels of both are cancelled, and both can only be freed.
penstock_code penstock_gate_union(struct penstock_gate *gate, struct penstock_gate *other);

// Makes the gate also yield PENSTOCK_ITEM_INPUT_EVENT and PENSTOCK_ITEM_INPUT_ENDED. Call it after
// forming the union, and before reading.
penstock_code penstock_gate_report_inputs(struct penstock_gate *gate);

// Stops reading one channel or, if `paused` is 0, resumes. A paused channel takes no more than its
// credit, and its failure is still reported.
penstock_code penstock_gate_pause_channel(struct penstock_gate *gate,
                                          uint32_t channel,
                                          int32_t paused);

// The same for every channel of one input of a union.
penstock_code penstock_gate_pause_input(struct penstock_gate *gate, uint32_t input, int32_t paused);

// Makes the gate yield first what a gate with the same channels saved, or what was dealt to it.
// Call it after forming the union, and before reading.
penstock_code penstock_gate_restore(struct penstock_gate *gate, const void *data, size_t len);

// Where a channel of a logged edge is: after the last record or event that was yielded from it.
penstock_code penstock_gate_position(struct penstock_gate *gate,
                                     uint32_t channel,
                                     struct penstock_position *position);

// Tells the producer of each pipelined channel that has ended that its records are safe. It is
// needed only with `manual_acknowledgement`, and fails if any channel has.
penstock_code penstock_gate_acknowledge(struct penstock_gate *gate);

// Fails every channel, and tells the producers why. The gate can then only be freed.
penstock_code penstock_gate_fail(struct penstock_gate *gate, const char *reason);

// Makes a watch, by which another thread can learn of a failure while the reader is busy. A gate
// has one at a time.
penstock_code penstock_gate_watch(struct penstock_gate *gate, struct penstock_watch **watch);

// Frees the gate. That cancels each channel that it has not read to its end.
void penstock_gate_free(struct penstock_gate *gate);

// Opens a gate with a channel for each source, in that order. `edge_kind` is one of
// PENSTOCK_EDGE_*. It does not wait: a source that cannot be reached in time fails its channel.
//
// Options: exclusive_segments, floating_segments, partition_timeout_ms, manual_acknowledgement,
// dial_once, debloat_ms.
penstock_code penstock_gate_open(const struct penstock_node *node,
                                 int32_t edge_kind,
                                 const struct penstock_source *sources,
                                 size_t count,
                                 const struct penstock_options *options,
                                 struct penstock_gate **gate);

// Waits for the next record and lends it, or returns PENSTOCK_END after the last. It skips events.
//
// Each channel that fails gives PENSTOCK_CHANNEL_FAILED once, and the others can still be read.
penstock_code penstock_gate_read(struct penstock_gate *gate,
                                 struct penstock_bytes *record,
                                 int32_t timeout_ms);

// As penstock_gate_read(), but it lends an item, which also says where its records came from.
// `flags` is 0 for one record, or any of PENSTOCK_READ_* together.
penstock_code penstock_gate_next(struct penstock_gate *gate,
                                 uint32_t flags,
                                 const struct penstock_item **item,
                                 int32_t timeout_ms);

// Lends the next item that overtakes records: an unaligned barrier, and what completes or cancels
// its checkpoint. It is for a reader that takes no records while its own writer is not available.
// It never returns PENSTOCK_END.
penstock_code penstock_gate_next_urgent(struct penstock_gate *gate,
                                        const struct penstock_item **item,
                                        int32_t timeout_ms);

// Joins what every writer and every gate of one edge saved at one checkpoint. `writers[i]` is what
// the writer of `partitions[i]` saved.
penstock_code penstock_saved_edge_new(const struct penstock_partition *partitions,
                                      const struct penstock_bytes *writers,
                                      size_t writer_count,
                                      const struct penstock_bytes *gates,
                                      size_t gate_count,
                                      struct penstock_saved_edge **saved);

// Deals the records to the consumers of a new route. `(*dealt)[i]` is what to restore into the gate
// of consumer i, and the new writers restore nothing. The array and its bytes are lent until the
// next deal, or until `saved` is freed.
//
// `key_of` is NULL if the records were written without keys. It runs within this call.
penstock_code penstock_saved_edge_deal(struct penstock_saved_edge *saved,
                                       const struct penstock_route *route,
                                       penstock_key_fn key_of,
                                       void *context,
                                       const struct penstock_bytes **dealt);

// Frees the saved edge.
void penstock_saved_edge_free(struct penstock_saved_edge *saved);

// Serves a `durable` batch partition that has finished, from the files that this process or another
// wrote in `directory`. It blocks on the disk.
penstock_code penstock_stored_open_batch(const struct penstock_node *node,
                                         const struct penstock_partition *partition,
                                         const char *directory,
                                         struct penstock_stored **stored);

// Waits until the barrier of `checkpoint`, and all before it, is durable in every log of a logged
// partition. The checkpoint must not complete before that.
penstock_code penstock_stored_commit(const struct penstock_stored *stored,
                                     uint64_t checkpoint,
                                     int32_t timeout_ms);

// Waits until what has been appended to a logged partition is durable. After PENSTOCK_AGAIN, the
// next call that has a timeout waits for that same sync, so let only one thread make such calls.
penstock_code penstock_stored_sync(const struct penstock_stored *stored, int32_t timeout_ms);

// Waits until the writer has finished, and every subpartition has been acknowledged to its end.
penstock_code penstock_stored_wait_acknowledged(const struct penstock_stored *stored,
                                                int32_t timeout_ms);

// How many records and events have been appended to a logged subpartition, in all runs together.
penstock_code penstock_stored_end_offset(const struct penstock_stored *stored,
                                         uint32_t subpartition,
                                         uint64_t *offset);

// How many records a batch subpartition has, and the sum of their lengths. Call it once finishing
// the writer has succeeded.
penstock_code penstock_stored_size(const struct penstock_stored *stored,
                                   uint32_t subpartition,
                                   uint64_t *records,
                                   uint64_t *bytes);

// How much of the `disk_budget` is in use.
penstock_code penstock_stored_disk_bytes(const struct penstock_stored *stored, uint64_t *bytes);

// Stops serving the partition, and fails its writer if that has not finished. Logs stay on disk. A
// batch partition's files go, unless it is `durable` and has finished. It blocks on the disk.
void penstock_stored_free(struct penstock_stored *stored);

// Deletes what a logged or batch partition has left in `directory`. It is no error if there is
// nothing, but it is if the partition is open. It blocks on the disk.
penstock_code penstock_partition_delete(int32_t edge_kind,
                                        const struct penstock_partition *partition,
                                        const char *directory);

// Tells the producers of a logged edge that they may delete what is before each source's position,
// or those of a batch edge that these subpartitions are no longer needed. The acknowledgements go
// out only while `watch` is waited for.
penstock_code penstock_node_acknowledge(const struct penstock_node *node,
                                        int32_t edge_kind,
                                        const struct penstock_source *sources,
                                        size_t count,
                                        struct penstock_watch **watch);

// Waits for the outcome, and gives the same one each time. A writer's or a gate's watch succeeds
// when every channel has been read to its end and acknowledged, and fails as soon as any does.
penstock_code penstock_watch_wait(struct penstock_watch *watch, int32_t timeout_ms);

// Frees the watch. That changes no channel, but cancels acknowledgements that have not been sent.
void penstock_watch_free(struct penstock_watch *watch);

// Opens a log's directory to write, and makes it if need be. After a crash this cuts a torn tail.
// A log has one writer at a time, and may start a thread for syncs and retention.
//
// Options: sync_ms, segment_bytes, segment_ms, index_interval, retention_bytes, retention_ms,
// log_append_time, compression.
penstock_code penstock_log_open(const char *directory,
                                const struct penstock_options *options,
                                struct penstock_log **log);

// Opens a log only to read or serve it. A broker or another writer may be at work in it.
penstock_code penstock_log_open_read_only(const char *directory, struct penstock_log **log);

// The log's first offset, and the one that its next record will get.
penstock_code penstock_log_offsets(const struct penstock_log *log, uint64_t *start, uint64_t *end);

// Makes everything durable now. If that fails, the log stops and must be opened again.
penstock_code penstock_log_sync(const struct penstock_log *log);

// The offset below which records survive a power cut.
penstock_code penstock_log_durable_offset(const struct penstock_log *log, uint64_t *offset);

// Removes the records from `offset` on, and gives the new end. That is lower if `offset` is inside
// a batch, for the whole batch goes.
penstock_code penstock_log_truncate(const struct penstock_log *log, uint64_t offset, uint64_t *end);

// Makes `offset` the log's first, and deletes the files that lie wholly below it.
penstock_code penstock_log_delete_before(const struct penstock_log *log, uint64_t offset);

// Syncs the log and lets another writer in. It cannot report a failure, so call penstock_log_sync()
// first. Its readers, and nodes that serve it, go on with what it held.
void penstock_log_free(struct penstock_log *log);

// Appends the records as one batch, wholly or not at all. Unless `first_offset` is NULL, it gets
// the offset of the first, and the others follow on.
penstock_code penstock_log_append(const struct penstock_log *log,
                                  const struct penstock_log_record *records,
                                  size_t count,
                                  uint64_t *first_offset);

// Opens a reader of a local log. It starts at `resume` unless that is NULL, or else where the
// options say, or else at the first record.
//
// Options: start_offset, start_time, start_at_end, follow, committed, min_bytes, max_bytes,
// max_wait_ms.
penstock_code penstock_log_reader_open(const struct penstock_log *log,
                                       const struct penstock_position *resume,
                                       const struct penstock_options *options,
                                       struct penstock_log_reader **reader);

// The same for the log that the node at `url` serves as `name`. It connects when it is first read.
penstock_code penstock_log_reader_open_remote(const struct penstock_node *node,
                                              const char *url,
                                              const char *name,
                                              const struct penstock_position *resume,
                                              const struct penstock_options *options,
                                              struct penstock_log_reader **reader);

// Waits for the next record, or returns PENSTOCK_END at the end of a log that is not followed. The
// record and all that it points to are lent until the reader is read again or freed.
//
// After an error, reading again tries again from the same place. If retention has overtaken the
// reader, it reports PENSTOCK_CAUSE_OUT_OF_RANGE once, and goes on at the log's first offset.
penstock_code penstock_log_reader_next(struct penstock_log_reader *reader,
                                       const struct penstock_log_record **record,
                                       int32_t timeout_ms);

// Where to resume after what has been read. There is no such place before the first read has
// given a record or the end.
penstock_code penstock_log_reader_position(struct penstock_log_reader *reader,
                                           struct penstock_position *position);

// Frees the reader.
void penstock_log_reader_free(struct penstock_log_reader *reader);

// Lets other nodes read `log` by `name`, in place of any log that had that name.
penstock_code penstock_node_serve_log(const struct penstock_node *node,
                                      const char *name,
                                      const struct penstock_log *log);

// Undoes penstock_node_serve_log(). Answers that are under way are finished.
penstock_code penstock_node_stop_serving_log(const struct penstock_node *node, const char *name);

// Tells the node at `url` that every record before `position` in its log `name` has been taken
// safely. The acknowledgement goes out only while `watch` is waited for.
penstock_code penstock_node_acknowledge_log(const struct penstock_node *node,
                                            const char *url,
                                            const char *name,
                                            const struct penstock_position *position,
                                            struct penstock_watch **watch);

// Waits until a reader has acknowledged the records below `end_offset`, and gives the furthest
// position that any has. The log deletes nothing by itself. This call does no node's I/O, and
// penstock_node_poll() does not wait for it.
penstock_code penstock_log_wait_acknowledged(const struct penstock_log *log,
                                             uint64_t end_offset,
                                             struct penstock_position *position,
                                             int32_t timeout_ms);

// Takes a snapshot. The parts are asked one after another, so the figures of a busy node need not
// add up exactly.
penstock_code penstock_node_metrics(const struct penstock_node *node,
                                    struct penstock_metrics **metrics);

// Lends the node's totals.
penstock_code penstock_metrics_usage(const struct penstock_metrics *metrics,
                                     const struct penstock_usage **usage);

// Lends the figures of one subpartition, or returns PENSTOCK_END past the last.
penstock_code penstock_metrics_output(const struct penstock_metrics *metrics,
                                      size_t index,
                                      const struct penstock_output_metrics **figures);

// Lends the figures of one channel, or returns PENSTOCK_END past the last.
penstock_code penstock_metrics_input(const struct penstock_metrics *metrics,
                                     size_t index,
                                     const struct penstock_input_metrics **figures);

// Lends the figures of one gate, or returns PENSTOCK_END past the last.
penstock_code penstock_metrics_gate(const struct penstock_metrics *metrics,
                                    size_t index,
                                    const struct penstock_gate_metrics **figures);

// Frees the snapshot.
void penstock_metrics_free(struct penstock_metrics *metrics);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PENSTOCK_H */
