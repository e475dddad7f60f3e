// Bad arguments and calls out of order give errors, and leave their handles usable.
#include "support.h"

#include <pthread.h>

static const penstock_partition PARTITION = {.edge = "edge"};
static const penstock_route FORWARD = {.consumers = 1};

static void versions(void) {
    char text[40];
    uint32_t number = penstock_version_number();
    EQUAL(number, PENSTOCK_VERSION_NUMBER);
    snprintf(text, sizeof text, "%u.%u.%u", number / 1000000, number / 1000 % 1000, number % 1000);
    EQUAL(strncmp(penstock_version(), text, strlen(text)), 0);
    OK(penstock_check_feature("shm"));
    FAILS(penstock_check_feature("telepathy"), PENSTOCK_UNSUPPORTED, "telepathy");
}

static void *fail_elsewhere(void *unused) {
    EQUAL(penstock_last_error()[0], '\0');
    INVALID(penstock_writer_flush(NULL), "`writer`");
    return unused;
}

static void each_thread_has_its_own_error(void) {
    pthread_t thread;
    INVALID(penstock_node_poll(NULL, 0), "`node`");
    EQUAL(pthread_create(&thread, NULL, fail_elsewhere, NULL), 0);
    EQUAL(pthread_join(thread, NULL), 0);
    TRUE(strstr(penstock_last_error(), "`node`"));
}

static void options(void) {
    penstock_node *node = (penstock_node *)&node;
    INVALID(penstock_node_start(with("memroy", "1", NULL), &node), "no option `memroy`");
    TRUE(node == NULL);
    INVALID(penstock_node_start(with("memory", "-1", NULL), &node), "whole number");
    INVALID(penstock_node_start(with("memory", "1 MiB", NULL), &node), "whole number");
    INVALID(penstock_node_start(with("listen", "\xff", NULL), &node), "UTF-8");
    INVALID(penstock_node_start(with("fall_back_to_tcp", "yes", NULL), &node), "0 or 1");
    INVALID(penstock_node_start(with("io_threads", "65", NULL), &node), "64");
    INVALID(penstock_node_start(with("token", "", NULL), &node), "token");
    INVALID(penstock_node_start(with("listener_fd", "-1", NULL), &node), "negative");
    FAILS(penstock_node_start(with("listener_fd", "999", NULL), &node), PENSTOCK_SYSTEM, "999");
    FAILS(penstock_node_start(with("listen", "pigeon://loft", NULL), &node), PENSTOCK_SYSTEM,
          "pigeon");

    char enough[32];
    FAILS(penstock_node_start(with("memory", "100", NULL), &node), PENSTOCK_NO_ROOM, "too few");
    snprintf(enough, sizeof enough, "%llu", 100ULL + penstock_last_failure()->missing_bytes);
    penstock_node_free(start(with("memory", "bad", "memory", enough, NULL)));
}

// Whatever is made of these, it is neither a panic nor an abort.
static void extreme_numbers(void) {
    static const char *const values[] = {"0", "4294967295", "18446744073709551615"};
    static const char *const of_node[] = {
        "memory", "segment_size", "record_size_max",    "channels",       "fetches",
        "links",  "join_memory",  "connect_timeout_ms", "peer_timeout_ms"};
    static const char *const of_writer[] = {"alignment", "segments_per_subpartition",
                                            "segments_per_subpartition_max", "floating_segments",
                                            "overdraft"};
    static const char *const of_gate[] = {"exclusive_segments", "floating_segments",
                                          "partition_timeout_ms", "debloat_ms"};
    penstock_node *peer = start_listening();
    penstock_source source = {.node = url_of(peer), .partition = PARTITION};
    penstock_gate *gate;
    penstock_bytes record;
    for (size_t value = 0; value < COUNT(values); value++) {
        for (size_t i = 0; i < COUNT(of_node); i++) {
            penstock_node *node;
            const penstock_options *given =
                with("io_threads", "0", of_node[i], values[value], NULL);
            // That much memory is valid, and only slow to set up.
            if (i == 0 && value == 1) {
                continue;
            }
            TRUE(penstock_node_start(given, &node) != PENSTOCK_PANIC);
            TRUE(penstock_gate_open(node, 0, &source, 1, NULL, &gate) != PENSTOCK_PANIC);
            TRUE(penstock_gate_read(gate, &record, 5) != PENSTOCK_PANIC);
            penstock_gate_free(gate);
            penstock_node_free(node);
        }
        penstock_node *node = start(with("io_threads", "0", NULL));
        for (size_t i = 0; i < COUNT(of_writer); i++) {
            penstock_writer *writer;
            penstock_partition partition = {.edge = of_writer[i]};
            penstock_event barrier = {.kind = PENSTOCK_EVENT_UNALIGNED_BARRIER,
                                      .checkpoint = UINT64_MAX,
                                      .overtake_after_us = UINT64_MAX};
            const penstock_options *given = with(of_writer[i], values[value], NULL);
            TRUE(penstock_writer_open(node, &partition, &FORWARD, given, &writer) !=
                 PENSTOCK_PANIC);
            TRUE(penstock_writer_write(writer, NULL, "a", 1, 0) != PENSTOCK_PANIC);
            TRUE(penstock_writer_write_event(writer, &barrier, 0) != PENSTOCK_PANIC);
            TRUE(penstock_writer_take_in_flight(writer, &record, 0) != PENSTOCK_PANIC);
            penstock_writer_free(writer);
        }
        for (size_t i = 0; i < COUNT(of_gate); i++) {
            const penstock_options *given = with(of_gate[i], values[value], NULL);
            TRUE(penstock_gate_open(node, 0, &source, 1, given, &gate) != PENSTOCK_PANIC);
            TRUE(penstock_gate_read(gate, &record, 5) != PENSTOCK_PANIC);
            penstock_gate_free(gate);
        }
        penstock_node_free(node);
    }
    penstock_node_free(peer);
}

static void opening(penstock_node *node) {
    penstock_writer *writer;
    char long_name[65] = {0};
    memset(long_name, 'a', 64);
    INVALID(penstock_writer_open(node, NULL, &FORWARD, NULL, &writer), "`partition` is NULL");
    INVALID(penstock_writer_open(node, &PARTITION, NULL, NULL, &writer), "`route` is NULL");
    INVALID(penstock_writer_open(node, &PARTITION, &FORWARD, NULL, NULL), "`writer` is NULL");
    const penstock_partition partitions[] = {
        {.edge = NULL}, {.edge = "\xc3("}, {.edge = long_name}, {.edge = "a", .reserved = {0, 1}}};
    for (size_t i = 0; i < COUNT(partitions); i++) {
        INVALID(penstock_writer_open(node, &partitions[i], &FORWARD, NULL, &writer), "");
    }
    const penstock_route routes[] = {
        {.consumers = 0},
        {.consumers = UINT32_MAX},
        {.kind = -1, .consumers = 1},
        {.kind = PENSTOCK_ROUTE_CUSTOM, .consumers = 1},
        {.kind = PENSTOCK_ROUTE_RESCALE, .consumers = 1},
        {.kind = PENSTOCK_ROUTE_KEY, .consumers = 4, .key_groups = 3},
        {.consumers = 1, .reserved = {1}},
    };
    for (size_t i = 0; i < COUNT(routes); i++) {
        INVALID(penstock_writer_open(node, &PARTITION, &routes[i], NULL, &writer), "");
    }
    const penstock_options *greedy =
        with("segments_per_subpartition", "3000", "segments_per_subpartition_max", "3000", NULL);
    FAILS(penstock_writer_open(node, &PARTITION, &FORWARD, greedy, &writer), PENSTOCK_NO_ROOM, "");
    TRUE(penstock_last_failure()->missing_bytes > 0);

    penstock_gate *gate;
    penstock_source source = {.node = "local", .partition = PARTITION};
    INVALID(penstock_gate_open(node, 3, &source, 1, NULL, &gate), "PENSTOCK_EDGE_");
    INVALID(penstock_gate_open(node, 0, NULL, 1, NULL, &gate), "`sources` is NULL");
    INVALID(penstock_gate_open(node, 0, &source, SIZE_MAX / 8, NULL, &gate), "longer");
    source.position.offset = 1;
    INVALID(penstock_gate_open(node, 0, &source, 1, NULL, &gate), "only a logged edge");
}

static void writing(penstock_node *node) {
    penstock_writer *writer = open_forward(node, "writing");
    penstock_gate *gate = open_gate(node, "local", "writing", 0);
    penstock_writer *twin;
    penstock_partition taken = {.edge = "writing"};
    FAILS(penstock_writer_open(node, &taken, &FORWARD, NULL, &twin), PENSTOCK_IN_USE, "already");
    INVALID(penstock_writer_flush((penstock_writer *)gate), "right type");
    penstock_writer_free((penstock_writer *)gate);

    INVALID(penstock_writer_write(writer, NULL, NULL, 1, 0), "`data` is NULL");
    INVALID(penstock_writer_write(writer, NULL, "a", SIZE_MAX, -1), "longer");
    const penstock_key keys[] = {
        {.kind = 7},
        {.kind = PENSTOCK_KEY_I32, .number = INT64_MAX},
        {.kind = PENSTOCK_KEY_HASH, .number = -1},
        {.kind = PENSTOCK_KEY_STRING, .data = "\xff", .len = 1},
        {.kind = PENSTOCK_KEY_BYTES, .len = 1},
        {.kind = PENSTOCK_KEY_SUBPARTITION, .number = 1},
    };
    for (size_t i = 0; i < COUNT(keys); i++) {
        INVALID(penstock_writer_write(writer, &keys[i], "a", 1, 0), "");
        INVALID(penstock_writer_write(writer, &keys[i], "a", 1, PENSTOCK_FOREVER), "");
    }
    penstock_event event = {.kind = 0};
    INVALID(penstock_writer_write_event(writer, &event, 0), "PENSTOCK_EVENT_");

    void *room;
    MISUSE(penstock_writer_commit(writer, 0), "no record is reserved");
    MISUSE(penstock_writer_unreserve(writer), "no record is reserved");
    INVALID(penstock_writer_reserve(writer, 1, 1, &room, 0), "no subpartition 1");
    FAILS(penstock_writer_reserve(writer, 0, 40000, &room, 0), PENSTOCK_TOO_LARGE, "writer_write");
    FAILS(penstock_writer_reserve(writer, 0, SIZE_MAX, &room, -1), PENSTOCK_TOO_LARGE, "limit");
    OK(penstock_writer_reserve(writer, 0, 1, &room, 0));
    MISUSE(write_text(writer, "a"), "is reserved");
    MISUSE(penstock_writer_write(writer, NULL, "a", 1, PENSTOCK_FOREVER), "is reserved");
    MISUSE(penstock_writer_reserve(writer, 0, 1, &room, 0), "is reserved");
    MISUSE(penstock_writer_finish(writer, 0), "is reserved");
    INVALID(penstock_writer_commit(writer, 2), "more than");
    *(char *)room = 'b';
    OK(penstock_writer_commit(writer, 1));
    MISUSE(penstock_writer_commit(writer, 1), "no record is reserved");

    EQUAL(penstock_writer_finish(writer, 0), PENSTOCK_AGAIN);
    MISUSE(write_text(writer, "a"), "finished");
    MISUSE(penstock_writer_fail(writer, "too late"), "finished");
    READS(gate, "b");
    EQUAL(skip(gate), PENSTOCK_END);
    OK(penstock_writer_finish(writer, PATIENCE_MS));
    OK(penstock_writer_finish(writer, 0));
    penstock_writer_free(writer);
    penstock_gate_free(gate);
}

static void columns(penstock_node *node) {
    static const int64_t numbers[3] = {1, 2, 3};
    static const int32_t falling[4] = {0, 1, 0, 1};
    static const int64_t beyond[4] = {0, 1, 2, 25};
    const void *crooked = (const char *)numbers + 1;
    penstock_writer *writer = open_forward(node, "columns");
    size_t written = 0;
    const penstock_column bad[] = {
        {.data = numbers, .count = 3},
        {.data = NULL, .count = 3, .size = 8},
        {.data = numbers, .count = SIZE_MAX / 2 + 2, .size = 2},
        {.data = numbers, .count = 3, .size = 8, .offsets = falling},
        {.data = numbers, .count = SIZE_MAX, .offsets = falling},
        {.data = numbers, .count = 1, .offsets = crooked},
        {.data = numbers, .count = 3, .size = 8, .reserved = {1}},
    };
    for (size_t i = 0; i < COUNT(bad); i++) {
        INVALID(penstock_writer_write_bulk(writer, 0, NULL, &bad[i], &written, 0), "");
        EQUAL(written, 0);
    }

    penstock_column two = {.data = numbers, .count = 2, .size = 8};
    penstock_column keys = {.data = crooked, .count = 2, .size = 8};
    INVALID(penstock_writer_write_bulk(writer, PENSTOCK_KEY_I64, &keys, &two, &written, 0),
            "align");
    INVALID(penstock_writer_write_bulk(writer, PENSTOCK_KEY_I32, &two, &two, &written, 0), "be 4");
    INVALID(penstock_writer_write_bulk(writer, PENSTOCK_KEY_I64, NULL, &two, &written, 0), "NULL");
    INVALID(penstock_writer_write_bulk(writer, PENSTOCK_KEY_NONE, &two, &two, &written, 0), "kind");
    keys = (penstock_column){.data = numbers, .count = 1, .size = 8};
    INVALID(penstock_writer_write_bulk(writer, PENSTOCK_KEY_I64, &keys, &two, &written, 0), "one");
    written = 3;
    INVALID(penstock_writer_write_bulk(writer, 0, NULL, &two, &written, 0), "above the count");

    for (int32_t timeout_ms = -1; timeout_ms <= 0; timeout_ms++) {
        penstock_column column = {.data = numbers, .data_len = 24, .count = 3, .offsets = falling};
        written = 0;
        INVALID(penstock_writer_write_bulk(writer, 0, NULL, &column, &written, timeout_ms), "fall");
        EQUAL(written, 1);
        column.offsets = NULL;
        column.large_offsets = beyond;
        INVALID(penstock_writer_write_bulk(writer, 0, NULL, &column, &written, timeout_ms),
                "within");
        EQUAL(written, 2);
    }
    penstock_writer_free(writer);
}

static void reading(penstock_node *node) {
    penstock_gate *gate = open_gate(node, "local", "reading", 0);
    const penstock_item *item;
    penstock_position position;
    INVALID(penstock_gate_read(gate, NULL, 0), "`record` is NULL");
    INVALID(penstock_gate_next(gate, 8, &item, 0), "flags");
    INVALID(penstock_gate_pause_channel(gate, 1, 1), "no channel 1");
    INVALID(penstock_gate_pause_input(gate, 1, 0), "no input 1");
    INVALID(penstock_gate_position(gate, 0, &position), "logged");
    MISUSE(penstock_gate_union(gate, gate), "in use");
    FAILS(penstock_gate_restore(gate, "junk", 4), PENSTOCK_CANNOT_RESTORE, "");
    EQUAL(penstock_gate_next(gate, 0, &item, 0), PENSTOCK_AGAIN);
    OK(penstock_gate_fail(gate, "enough"));
    MISUSE(skip(gate), "only be freed");
    penstock_gate_free(gate);
}

static uint32_t call_back_in(void *context, const void *data, size_t len, uint32_t consumers) {
    penstock_writer *writer = *(penstock_writer **)context;
    MISUSE(penstock_writer_write(writer, NULL, data, len, 0), "has not returned");
    penstock_writer_free(writer);
    return consumers;
}

static void callbacks(penstock_node *node) {
    penstock_writer *writer;
    penstock_route route = {
        .kind = PENSTOCK_ROUTE_CUSTOM, .consumers = 2, .choose = call_back_in, .context = &writer};
    OK(penstock_writer_open(node, &PARTITION, &route, NULL, &writer));
    INVALID(write_text(writer, "a"), "no subpartition 2");
    OK(penstock_writer_flush(writer));
    penstock_writer_free(writer);
}

int main(void) {
    versions();
    each_thread_has_its_own_error();
    options();
    extreme_numbers();
    penstock_node *node = start(NULL);
    opening(node);
    writing(node);
    columns(node);
    reading(node);
    callbacks(node);

    penstock_writer *writer;
    OK(penstock_node_close(node, PATIENCE_MS));
    EQUAL(penstock_writer_open(node, &PARTITION, &FORWARD, NULL, &writer), PENSTOCK_CLOSED);
    penstock_node_free(node);
    return 0;
}
