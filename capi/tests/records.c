// Every way to write and to read gives the same records, under backpressure and with any timeout.
#include "support.h"

#include <pthread.h>
#include <time.h>

enum { CONSUMERS = 3, RECORDS = 600, SEGMENT = 256, LARGE = 20 * SEGMENT };

// Some of the records are larger than all the room that a subpartition has.
static unsigned char bytes[RECORDS * SEGMENT];
static int32_t offsets[RECORDS + 1];
static int64_t large_offsets[RECORDS + 1];
static int32_t small_numbers[RECORDS];
static int64_t large_numbers[RECORDS];
static uint32_t subpartitions[RECORDS];
static char words[RECORDS][2];

static void make_records(void) {
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] = (unsigned char)(i * 7 + i / 251);
    }
    for (int32_t i = 0; i < RECORDS; i++) {
        offsets[i + 1] = offsets[i] + (i % 97 == 5 ? LARGE + i : i * 13 % 230);
        large_offsets[i + 1] = offsets[i + 1];
        small_numbers[i] = (i - 300) * 1009;
        large_numbers[i] = (int64_t)small_numbers[i] * 100000007;
        subpartitions[i] = (uint32_t)(i * i % CONSUMERS);
        words[i][0] = (char)('a' + i % 26);
        words[i][1] = (char)('a' + i / 26);
    }
}

static penstock_key key_at(int32_t kind, size_t index) {
    penstock_key key = {.kind = kind, .data = words[index], .len = 2};
    if (kind == PENSTOCK_KEY_I32) {
        key.number = small_numbers[index];
    } else if (kind == PENSTOCK_KEY_HASH) {
        key.number = (uint32_t)small_numbers[index];
    } else {
        key.number = kind == PENSTOCK_KEY_I64 ? large_numbers[index] : subpartitions[index];
    }
    return key;
}

static penstock_column keys_of(int32_t kind) {
    switch (kind) {
    case PENSTOCK_KEY_I32:
    case PENSTOCK_KEY_HASH:
        return (penstock_column){.data = small_numbers, .count = RECORDS, .size = 4};
    case PENSTOCK_KEY_I64:
        return (penstock_column){.data = large_numbers, .count = RECORDS, .size = 8};
    case PENSTOCK_KEY_SUBPARTITION:
        return (penstock_column){.data = subpartitions, .count = RECORDS, .size = 4};
    default:
        return (penstock_column){.data = words, .count = RECORDS, .size = 2};
    }
}

enum way { SINGLY, IN_PLACE, IN_BULK, IN_BULK_WITH_LARGE_OFFSETS, WAYS };

struct shuffle {
    penstock_writer *writer;
    penstock_gate *gate;
    enum way way;
    int32_t key_kind;
    int32_t timeout_ms;
    uint32_t flags;
    size_t written;
    size_t read;
    size_t partial;
    uint64_t digests[CONSUMERS];
};

static penstock_code write_one(struct shuffle *shuffle) {
    size_t index = shuffle->written;
    penstock_key key = key_at(shuffle->key_kind, index);
    const unsigned char *record = bytes + offsets[index];
    size_t len = (size_t)(offsets[index + 1] - offsets[index]);
    // Selecting moves a round robin on even if there is then no room, so that one is written.
    if (shuffle->way == SINGLY || len > SEGMENT || key.kind == PENSTOCK_KEY_NONE) {
        return penstock_writer_write(shuffle->writer, &key, record, len, shuffle->timeout_ms);
    }
    uint32_t subpartition;
    void *room;
    OK(penstock_writer_select(shuffle->writer, &key, &subpartition));
    penstock_code code =
        penstock_writer_reserve(shuffle->writer, subpartition, len + 9, &room, shuffle->timeout_ms);
    if (code != PENSTOCK_OK) {
        return code;
    }
    for (size_t i = 0; i < len + 9; i++) {
        EQUAL(((unsigned char *)room)[i], 0);
    }
    memcpy(room, record, len);
    return penstock_writer_commit(shuffle->writer, len);
}

static penstock_code write_some(struct shuffle *shuffle) {
    if (shuffle->way == SINGLY || shuffle->way == IN_PLACE) {
        penstock_code code = PENSTOCK_OK;
        while (shuffle->written < RECORDS && (code = write_one(shuffle)) == PENSTOCK_OK) {
            shuffle->written++;
        }
        return code;
    }
    penstock_column keys = keys_of(shuffle->key_kind);
    penstock_column records = {.data = bytes, .data_len = sizeof bytes, .count = RECORDS};
    if (shuffle->way == IN_BULK) {
        records.offsets = offsets;
    } else {
        records.large_offsets = large_offsets;
    }
    return penstock_writer_write_bulk(shuffle->writer, shuffle->key_kind,
                                      shuffle->key_kind == PENSTOCK_KEY_NONE ? NULL : &keys,
                                      &records, &shuffle->written, shuffle->timeout_ms);
}

static penstock_code read_some(struct shuffle *shuffle, int32_t timeout_ms) {
    const penstock_item *item;
    penstock_code code;
    while ((code = penstock_gate_next(shuffle->gate, shuffle->flags, &item, timeout_ms)) == 0) {
        uint64_t *digest = &shuffle->digests[item->channel];
        for (size_t i = 0; i < item->count; i++) {
            const unsigned char *data = item->stride > 0
                                            ? (const unsigned char *)item->data + i * item->stride
                                            : item->records[i].data;
            size_t len = item->stride > 0 ? item->size : item->records[i].len;
            *digest = *digest * 1000003 + len;
            for (size_t at = 0; at < len; at++) {
                *digest = *digest * 31 + data[at];
            }
        }
        shuffle->read += item->count;
    }
    return code;
}

static void *read_all(void *shuffle) {
    EQUAL(read_some(shuffle, PATIENCE_MS), PENSTOCK_END);
    return NULL;
}

static void run(penstock_node *node, penstock_route route, struct shuffle *shuffle) {
    static uint32_t attempt;
    penstock_partition partition = {.edge = "records", .attempt = attempt++};
    penstock_source sources[CONSUMERS];
    for (uint32_t i = 0; i < CONSUMERS; i++) {
        sources[i] = (penstock_source){.node = "local", .partition = partition, .subpartition = i};
    }
    OK(penstock_writer_open(node, &partition, &route,
                            with("segments_per_subpartition_max", "2", NULL), &shuffle->writer));
    OK(penstock_gate_open(node, PENSTOCK_EDGE_PIPELINED, sources, CONSUMERS, NULL, &shuffle->gate));

    if (shuffle->timeout_ms == 0) {
        penstock_code code;
        for (int turns = 0; (code = write_some(shuffle)) != PENSTOCK_OK; turns++) {
            TRUE((code == PENSTOCK_AGAIN || code == PENSTOCK_PARTIAL) && turns < 100 * RECORDS);
            shuffle->partial += code == PENSTOCK_PARTIAL;
            EQUAL(read_some(shuffle, 0), PENSTOCK_AGAIN);
        }
        TRUE(shuffle->partial > 0);
        end(shuffle->writer);
        read_all(shuffle);
    } else {
        pthread_t reader;
        EQUAL(pthread_create(&reader, NULL, read_all, shuffle), 0);
        OK(write_some(shuffle));
        end(shuffle->writer);
        EQUAL(pthread_join(reader, NULL), 0);
    }
    EQUAL(shuffle->written, RECORDS);
    EQUAL(shuffle->read, RECORDS);
    penstock_gate_free(shuffle->gate);
}

// This is worked out without a writer or a gate.
static void expect(const penstock_route *route, int32_t key_kind, uint64_t digests[CONSUMERS]) {
    for (size_t i = 0; i < RECORDS; i++) {
        uint32_t consumer = key_kind == PENSTOCK_KEY_NONE ? i % CONSUMERS : subpartitions[i];
        if (key_kind != PENSTOCK_KEY_NONE && key_kind != PENSTOCK_KEY_SUBPARTITION) {
            penstock_key key = key_at(key_kind, i);
            uint32_t group;
            OK(penstock_route_key_group(route, &key, &group));
            consumer = group * CONSUMERS / 128;
        }
        digests[consumer] = digests[consumer] * 1000003 + (uint64_t)(offsets[i + 1] - offsets[i]);
        for (int32_t at = offsets[i]; at < offsets[i + 1]; at++) {
            digests[consumer] = digests[consumer] * 31 + bytes[at];
        }
    }
}

static void every_way_gives_the_same_streams(void) {
    static const int32_t timeouts[] = {0, PATIENCE_MS, PENSTOCK_FOREVER};
    static const uint32_t flags[] = {0, PENSTOCK_READ_BULK, PENSTOCK_READ_STRIDED,
                                     PENSTOCK_READ_EVENTS,
                                     PENSTOCK_READ_EVENTS | PENSTOCK_READ_STRIDED};
    penstock_node *node = start(with("segment_size", "256", "memory", "1000000", NULL));
    size_t runs = 0;
    for (int32_t kind = PENSTOCK_KEY_NONE; kind <= PENSTOCK_KEY_SUBPARTITION; kind++) {
        // A rescale is the round robin that starts at 0.
        penstock_route route = {.kind = kind ? PENSTOCK_ROUTE_KEY : PENSTOCK_ROUTE_RESCALE,
                                .consumers = CONSUMERS,
                                .producers = 1};
        uint64_t wanted[CONSUMERS] = {0};
        expect(&route, kind, wanted);
        for (enum way way = SINGLY; way < WAYS; way++) {
            for (size_t i = 0; i < COUNT(timeouts); i++) {
                struct shuffle shuffle = {.way = way,
                                          .key_kind = kind,
                                          .timeout_ms = timeouts[i],
                                          .flags = flags[runs++ % COUNT(flags)]};
                run(node, route, &shuffle);
                EQUAL(memcmp(shuffle.digests, wanted, sizeof wanted), 0);
            }
        }
    }
    penstock_node_free(node);
}

static long long now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000LL + time.tv_nsec / 1000000;
}

static void a_partial_record_must_be_completed(void) {
    penstock_node *node = start(with("segment_size", "256", "record_size_max", "10000", NULL));
    const penstock_options *tight = with("segments_per_subpartition_max", "2", NULL);
    penstock_writer *writer = open_writer(node, "large", PENSTOCK_ROUTE_GLOBAL, 1, tight);
    penstock_gate *gate = open_gate(node, "local", "large", 0);
    FAILS(penstock_writer_write(writer, NULL, bytes, 10001, 0), PENSTOCK_TOO_LARGE, "10000");

    long long before = now_ms();
    EQUAL(penstock_writer_write(writer, NULL, bytes, LARGE, 30), PENSTOCK_PARTIAL);
    TRUE(now_ms() - before >= 30);
    EQUAL(penstock_writer_wait_available(writer, 0), PENSTOCK_MISUSE);
    MISUSE(write_text(writer, "other"), "partly written");
    static const char as_long[LARGE] = "another record";
    MISUSE(penstock_writer_write(writer, NULL, as_long, LARGE, 0), "partly written");
    penstock_key key = {.kind = PENSTOCK_KEY_I64};
    MISUSE(penstock_writer_write(writer, &key, bytes, LARGE, 0), "partly written");
    EQUAL(penstock_writer_write(writer, NULL, bytes, LARGE, 0), PENSTOCK_PARTIAL);
    MISUSE(penstock_writer_finish(writer, 0), "partly written");
    size_t written = 0;
    penstock_column none = {0};
    MISUSE(penstock_writer_write_bulk(writer, 0, NULL, &none, &written, 0), "partly written");

    OK(penstock_writer_fail(writer, "I give up"));
    FAILS(skip(gate), PENSTOCK_CHANNEL_FAILED, "I give up");
    penstock_writer_free(writer);
    penstock_gate_free(gate);
    penstock_node_free(node);
}

static void a_failed_consumer_loses_only_its_turn(penstock_node *node, int is_bulk,
                                                  int32_t timeout_ms) {
    char edge[32];
    snprintf(edge, sizeof edge, "turns.%d.%d", is_bulk, timeout_ms < 0);
    penstock_writer *writer = open_writer(node, edge, PENSTOCK_ROUTE_REBALANCE, 2, NULL);
    penstock_gate *gate = open_gate(node, "local", edge, 0);
    OK(penstock_gate_fail(gate, "gone"));
    penstock_gate_free(gate);
    int failures = 0;
    for (int i = 0; i < 10; i++) {
        penstock_column column = {.data = "x", .count = 1, .size = 1};
        size_t written = 0;
        penstock_code code =
            is_bulk ? penstock_writer_write_bulk(writer, 0, NULL, &column, &written, timeout_ms)
                    : penstock_writer_write(writer, NULL, "x", 1, timeout_ms);
        TRUE(code == PENSTOCK_OK || code == PENSTOCK_CHANNEL_FAILED);
        failures += code != PENSTOCK_OK;
    }
    EQUAL(failures, 5);
    penstock_writer_free(writer);
}

static void records_of_one_size_are_strided_and_aligned(penstock_node *node) {
    const penstock_options *aligned = with("alignment", "64", "flush_ms", "-1", NULL);
    penstock_writer *writer = open_writer(node, "strided", PENSTOCK_ROUTE_GLOBAL, 1, aligned);
    penstock_gate *gate = open_gate(node, "local", "strided", 0);
    penstock_column column = {.data = large_numbers, .count = 100, .size = 8};
    size_t written = 0;
    void *room;
    OK(penstock_writer_reserve(writer, 0, 8, &room, 0));
    EQUAL((uintptr_t)room % 64, 0);
    OK(penstock_writer_unreserve(writer));
    OK(penstock_writer_write_bulk(writer, PENSTOCK_KEY_NONE, NULL, &column, &written, 0));
    OK(penstock_writer_flush(writer));

    const penstock_item *item = next(gate, PENSTOCK_READ_STRIDED);
    EQUAL(item->count, 100);
    EQUAL(item->size, 8);
    EQUAL(item->stride, 64);
    TRUE(item->data == room);
    EQUAL(((const int64_t *)item->data)[99 * 64 / 8], large_numbers[99]);
    penstock_writer_free(writer);
    penstock_gate_free(gate);
}

static uint32_t by_last_byte(void *calls, const void *data, size_t len, uint32_t consumers) {
    ++*(int *)calls;
    return ((const unsigned char *)data)[len - 1] % consumers;
}

static void a_custom_route_is_asked_once_about_a_large_record(penstock_node *node) {
    int calls = 0;
    penstock_route route = {
        .kind = PENSTOCK_ROUTE_CUSTOM, .consumers = 2, .choose = by_last_byte, .context = &calls};
    penstock_partition partition = {.edge = "asked"};
    penstock_writer *writer;
    OK(penstock_writer_open(node, &partition, &route, NULL, &writer));
    static const char record[40000];
    OK(penstock_writer_write(writer, NULL, record, sizeof record, PATIENCE_MS));
    EQUAL(calls, 1);
    penstock_column column = {.data = record, .count = 1, .size = sizeof record};
    size_t written = 0;
    OK(penstock_writer_write_bulk(writer, 0, NULL, &column, &written, PATIENCE_MS));
    EQUAL(calls, 2);
    penstock_writer_free(writer);
}

static uint32_t subpartition_of(penstock_node *node, penstock_route route, penstock_key key) {
    static uint32_t attempt;
    penstock_partition partition = {.edge = "routes", .attempt = attempt++};
    penstock_writer *writer;
    uint32_t subpartition;
    OK(penstock_writer_open(node, &partition, &route, NULL, &writer));
    OK(penstock_writer_select(writer, &key, &subpartition));
    penstock_writer_free(writer);
    return subpartition;
}

static void routes(penstock_node *node) {
    // Flink puts the integer 0 there, and Kafka's murmur2 of "foobar" is -790332482.
    penstock_route flink = {.kind = PENSTOCK_ROUTE_KEY, .consumers = 7};
    penstock_route kafka = {.kind = PENSTOCK_ROUTE_KAFKA_KEY, .consumers = 100};
    penstock_key foobar = {.kind = PENSTOCK_KEY_STRING, .data = "foobar", .len = 6};
    EQUAL(subpartition_of(node, flink, (penstock_key){.kind = PENSTOCK_KEY_I32}), 5);
    EQUAL(subpartition_of(node, kafka, foobar), (-790332482 & 0x7fffffff) % 100);

    uint32_t group;
    flink.key_groups = 3;
    INVALID(penstock_route_key_group(&flink, &foobar, &group), "maximum parallelism");

    int calls = 0;
    penstock_route custom = {
        .kind = PENSTOCK_ROUTE_CUSTOM, .consumers = 10, .choose = by_last_byte, .context = &calls};
    EQUAL(subpartition_of(node, custom, (penstock_key){.kind = PENSTOCK_KEY_I64, .number = 7}), 7);
    EQUAL(calls, 1);

    uint32_t producer;
    uint32_t subpartition;
    penstock_route rescale = {.kind = PENSTOCK_ROUTE_RESCALE, .consumers = 5, .producers = 2};
    OK(penstock_route_rescale_source(&rescale, 4, 0, &producer, &subpartition));
    TRUE(producer == 1 && subpartition == 1);
    EQUAL(penstock_route_rescale_source(&rescale, 4, 1, &producer, &subpartition), PENSTOCK_END);
    INVALID(penstock_route_rescale_source(&rescale, 5, 0, &producer, &subpartition), "consumer");

    penstock_writer *writer = open_writer(node, "all", PENSTOCK_ROUTE_BROADCAST, 2, NULL);
    OK(write_text(writer, "news"));
    end(writer);
    for (uint32_t consumer = 0; consumer < 2; consumer++) {
        penstock_gate *gate = open_gate(node, "local", "all", consumer);
        READS(gate, "news");
        EQUAL(skip(gate), PENSTOCK_END);
        penstock_gate_free(gate);
    }
}

int main(void) {
    make_records();
    every_way_gives_the_same_streams();
    a_partial_record_must_be_completed();
    penstock_node *node = start(NULL);
    records_of_one_size_are_strided_and_aligned(node);
    routes(node);
    a_custom_route_is_asked_once_about_a_large_record(node);
    for (int is_bulk = 0; is_bulk < 2; is_bulk++) {
        a_failed_consumer_loses_only_its_turn(node, is_bulk, 0);
        a_failed_consumer_loses_only_its_turn(node, is_bulk, PENSTOCK_FOREVER);
    }
    penstock_node_free(node);
    return 0;
}
