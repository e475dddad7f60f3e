// Restoring data in flight a piece at a time, and with another parallelism.
#include "support.h"

enum { RECORDS = 1000, CONSUMERS = 3 };

static void key_of(void *unused, const void *data, size_t len, penstock_key *key) {
    (void)unused;
    key->kind = PENSTOCK_KEY_I64;
    memcpy(&key->number, data, len);
}

static void leave_no_key(void *unused, const void *data, size_t len, penstock_key *key) {
    (void)unused, (void)data, (void)len, (void)key;
}

static uint32_t by_remainder(void *unused, const void *data, size_t len, uint32_t consumers) {
    (void)unused;
    const unsigned char *big_endian = data;
    return (big_endian[len - 2] * 256U + big_endian[len - 1]) % consumers;
}

static penstock_code read_number(penstock_gate *gate, int64_t *number) {
    penstock_bytes record;
    penstock_code code = penstock_gate_read(gate, &record, 0);
    if (code == PENSTOCK_OK) {
        EQUAL(record.len, sizeof *number);
        memcpy(number, record.data, sizeof *number);
    }
    return code;
}

static void restore_without_waiting(penstock_node *node, penstock_bytes saved) {
    penstock_writer *wider = open_writer(node, "wider", PENSTOCK_ROUTE_KEY, 2, NULL);
    EQUAL(penstock_writer_restore(wider, saved.data, saved.len, 0), PENSTOCK_CANNOT_RESTORE);
    EQUAL(penstock_writer_restore(wider, saved.data, saved.len - 1, 0), PENSTOCK_CANNOT_RESTORE);
    OK(penstock_writer_wait_available(wider, 0));
    penstock_writer_free(wider);

    const penstock_options *tight = with("segments_per_subpartition_max", "2", NULL);
    penstock_writer *writer = open_writer(node, "tight", PENSTOCK_ROUTE_KEY, 1, tight);
    penstock_gate *gate = open_gate(node, "local", "tight", 0);
    EQUAL(penstock_writer_restore(writer, saved.data, saved.len, 1), PENSTOCK_PARTIAL);
    MISUSE(write_text(writer, "early"), "restore");
    int64_t read = 0;
    penstock_code code = PENSTOCK_PARTIAL;
    for (int turns = 0; code == PENSTOCK_PARTIAL; turns++) {
        TRUE(turns < RECORDS);
        code = penstock_writer_restore(writer, saved.data, saved.len, 0);
        for (int64_t number; read_number(gate, &number) == PENSTOCK_OK; read++) {
            EQUAL(number, read);
        }
    }
    OK(code);
    EQUAL(read, RECORDS);
    MISUSE(penstock_writer_restore(writer, saved.data, saved.len, 0), "once");
    end(writer);
    EQUAL(skip(gate), PENSTOCK_END);
    penstock_gate_free(gate);

    penstock_writer *late = open_writer(node, "late", PENSTOCK_ROUTE_KEY, 1, NULL);
    penstock_key key = {.kind = PENSTOCK_KEY_I64};
    OK(penstock_writer_write(late, &key, &read, sizeof read, PENSTOCK_FOREVER));
    MISUSE(penstock_writer_restore(late, saved.data, saved.len, 0), "before it writes");
    penstock_writer_free(late);
}

static void deal(penstock_node *node, penstock_saved_edge *saved, penstock_route route) {
    const penstock_bytes *dealt;
    OK(penstock_saved_edge_deal(saved, &route, key_of, NULL, &dealt));
    penstock_partition partition = {.edge = "old", .attempt = (uint32_t)route.kind};
    penstock_writer *writer;
    OK(penstock_writer_open(node, &partition, &route, NULL, &writer));
    int read = 0;
    for (uint32_t consumer = 0; consumer < CONSUMERS; consumer++) {
        penstock_source source = {
            .node = "local", .partition = partition, .subpartition = consumer};
        penstock_gate *gate = open_source(node, PENSTOCK_EDGE_PIPELINED, source, NULL);
        OK(penstock_gate_restore(gate, dealt[consumer].data, dealt[consumer].len));
        MISUSE(penstock_gate_restore(gate, dealt[consumer].data, dealt[consumer].len), "already");
        penstock_key key = {.kind = PENSTOCK_KEY_I64};
        for (; read_number(gate, &key.number) == PENSTOCK_OK; read++) {
            uint32_t owner;
            OK(penstock_writer_select(writer, &key, &owner));
            EQUAL(owner, consumer);
        }
        MISUSE(penstock_gate_restore(gate, dealt[consumer].data, dealt[consumer].len), "is read");
        penstock_gate_free(gate);
    }
    EQUAL(read, RECORDS);
    penstock_writer_free(writer);
}

static void rescale(penstock_node *node, penstock_bytes of_writer, penstock_bytes of_gate) {
    penstock_partition old = {.edge = "old"};
    penstock_route by_key = {.kind = PENSTOCK_ROUTE_KEY, .consumers = CONSUMERS};
    penstock_route custom = {
        .kind = PENSTOCK_ROUTE_CUSTOM, .consumers = CONSUMERS, .choose = by_remainder};
    penstock_saved_edge *saved;
    const penstock_bytes *dealt;
    EQUAL(penstock_saved_edge_new(&old, &of_writer, 1, NULL, 0, &saved), PENSTOCK_CANNOT_RESTORE);
    OK(penstock_saved_edge_new(&old, &of_writer, 1, &of_gate, 1, &saved));
    INVALID(penstock_saved_edge_deal(saved, &by_key, NULL, NULL, &dealt), "key_of");
    INVALID(penstock_saved_edge_deal(saved, &by_key, leave_no_key, NULL, &dealt), "needs a key");
    deal(node, saved, by_key);
    deal(node, saved, custom);
    penstock_saved_edge_free(saved);
}

int main(void) {
    penstock_node *node = start(with("segment_size", "256", "memory", "1000000", NULL));
    penstock_writer *writer = open_writer(node, "old", PENSTOCK_ROUTE_KEY, 1, NULL);
    penstock_gate *gate = open_gate(node, "local", "old", 0);
    for (int64_t number = 0; number < RECORDS; number++) {
        penstock_key key = {.kind = PENSTOCK_KEY_I64, .number = number};
        OK(penstock_writer_write(writer, &key, &number, sizeof number, 0));
    }
    penstock_event barrier = {.kind = PENSTOCK_EVENT_UNALIGNED_BARRIER, .checkpoint = 1};
    penstock_bytes of_writer;
    OK(penstock_writer_write_event(writer, &barrier, 0));
    OK(penstock_writer_take_in_flight(writer, &of_writer, PATIENCE_MS));
    penstock_bytes again;
    MISUSE(penstock_writer_take_in_flight(writer, &again, 0), "once");
    MISUSE(penstock_writer_write_event(writer, &barrier, 0), "above the last");
    EQUAL(next(gate, PENSTOCK_READ_EVENTS)->event.kind, PENSTOCK_EVENT_UNALIGNED_BARRIER);
    const penstock_item *saved = next(gate, PENSTOCK_READ_EVENTS);
    EQUAL(saved->kind, PENSTOCK_ITEM_SAVED);

    restore_without_waiting(node, of_writer);
    rescale(node, of_writer, saved->in_flight);
    penstock_writer_free(writer);
    penstock_gate_free(gate);
    penstock_node_free(node);
    return 0;
}
