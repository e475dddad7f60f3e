// Logged and batch edges, read over TCP.
#include "support.h"

static void acknowledge(penstock_node *node, int32_t edge_kind, penstock_source source) {
    penstock_watch *watch;
    OK(penstock_node_acknowledge(node, edge_kind, &source, 1, &watch));
    OK(penstock_watch_wait(watch, PATIENCE_MS));
    penstock_watch_free(watch);
}

static void a_logged_edge_resumes(penstock_node *producing, penstock_node *consuming) {
    penstock_source source = {.node = url_of(producing), .partition = {.edge = "logged"}};
    const penstock_partition *id = &source.partition;
    penstock_route route = {.consumers = 1};
    penstock_event barrier = {.kind = PENSTOCK_EVENT_ALIGNED_BARRIER, .checkpoint = 1};
    penstock_writer *writer;
    penstock_stored *logs;
    uint64_t number;
    INVALID(penstock_writer_open_logged(producing, id, &route, "logs", NULL, &writer, &logs),
            "`restore`");
    TRUE(writer == NULL && logs == NULL);
    OK(penstock_writer_open_logged(producing, id, &route, "logs",
                                   with("restore", "nothing", "flush_ms", "5", NULL), &writer,
                                   &logs));
    OK(write_text(writer, "to"));
    EQUAL(penstock_stored_commit(logs, 1, 10), PENSTOCK_AGAIN);
    OK(penstock_writer_write_event(writer, &barrier, PATIENCE_MS));
    OK(penstock_stored_commit(logs, 1, PATIENCE_MS));
    OK(write_text(writer, "lost"));
    OK(penstock_writer_flush(writer));
    OK(penstock_stored_sync(logs, PATIENCE_MS));
    OK(penstock_stored_sync(logs, PENSTOCK_FOREVER));
    penstock_stored_free(logs);
    penstock_writer_free(writer);

    source.partition.attempt = 1;
    OK(penstock_writer_open_logged(producing, id, &route, "logs", with("restore", "1", NULL),
                                   &writer, &logs));
    OK(penstock_stored_end_offset(logs, 0, &number));
    EQUAL(number, 2);
    INVALID(penstock_stored_end_offset(logs, 1, &number), "no subpartition 1");
    MISUSE(penstock_stored_size(logs, 0, &number, &number), "batch");
    OK(write_text(writer, "be"));
    OK(penstock_writer_finish(writer, PATIENCE_MS));
    penstock_writer_free(writer);

    penstock_gate *gate = open_source(consuming, PENSTOCK_EDGE_LOGGED, source, NULL);
    READS(gate, "to");
    OK(penstock_gate_position(gate, 0, &source.position));
    penstock_gate_free(gate);
    gate = open_source(consuming, PENSTOCK_EDGE_LOGGED, source, NULL);
    READS(gate, "be");
    EQUAL(skip(gate), PENSTOCK_END);
    OK(penstock_gate_position(gate, 0, &source.position));
    penstock_gate_free(gate);

    EQUAL(penstock_stored_wait_acknowledged(logs, 0), PENSTOCK_AGAIN);
    acknowledge(consuming, PENSTOCK_EDGE_LOGGED, source);
    OK(penstock_stored_wait_acknowledged(logs, PATIENCE_MS));
    EQUAL(penstock_partition_delete(PENSTOCK_EDGE_LOGGED, id, "logs"), PENSTOCK_IN_USE);
    penstock_stored_free(logs);
    OK(penstock_partition_delete(PENSTOCK_EDGE_LOGGED, id, "logs"));
    EQUAL(remove("logs"), 0);
}

static void a_batch_edge_is_served_again(penstock_node *producing, penstock_node *consuming) {
    penstock_source source = {.node = url_of(producing), .partition = {.edge = "batch"}};
    const penstock_partition *id = &source.partition;
    penstock_route route = {.kind = PENSTOCK_ROUTE_RANDOM, .consumers = 3};
    penstock_writer *writer;
    penstock_stored *files;
    uint64_t records;
    uint64_t bytes;
    const char *codec = penstock_check_feature("zstd") == PENSTOCK_OK ? "zstd" : "none";
    OK(penstock_writer_open_batch(producing, id, &route, "files",
                                  with("durable", "1", "compression", codec, NULL), &writer,
                                  &files));
    for (uint32_t subpartition = 0; subpartition < 3; subpartition++) {
        void *room;
        OK(penstock_writer_reserve(writer, subpartition, 300, &room, PATIENCE_MS));
        OK(penstock_writer_commit(writer, (size_t)snprintf(room, 300, "to %u", subpartition)));
    }
    MISUSE(penstock_stored_size(files, 1, &records, &bytes), "not finished");
    MISUSE(penstock_stored_commit(files, 1, 0), "logged");
    OK(penstock_writer_finish(writer, PATIENCE_MS));
    penstock_stored_free(files);
    penstock_writer_free(writer);

    OK(penstock_stored_open_batch(producing, id, "files", &files));
    OK(penstock_stored_size(files, 1, &records, &bytes));
    TRUE(records == 1 && bytes == 4);
    OK(penstock_stored_disk_bytes(files, &bytes));
    TRUE(bytes > 12);
    source.subpartition = 1;
    source.further_subpartitions = 1;
    penstock_gate *gate = open_source(consuming, PENSTOCK_EDGE_BATCH, source, NULL);
    READS(gate, "to 1");
    READS(gate, "to 2");
    EQUAL(skip(gate), PENSTOCK_END);
    penstock_gate_free(gate);

    acknowledge(consuming, PENSTOCK_EDGE_BATCH, source);
    EQUAL(penstock_stored_wait_acknowledged(files, 0), PENSTOCK_AGAIN);
    source.subpartition = 0;
    acknowledge(consuming, PENSTOCK_EDGE_BATCH, source);
    OK(penstock_stored_wait_acknowledged(files, PATIENCE_MS));
    penstock_stored_free(files);
    OK(penstock_partition_delete(PENSTOCK_EDGE_BATCH, id, "files"));
    CAUSE(penstock_stored_open_batch(producing, id, "files", &files), PENSTOCK_STORAGE,
          PENSTOCK_CAUSE_OUTPUT_LOST);
}

int main(void) {
    penstock_node *producing = start_listening();
    penstock_node *consuming = start(NULL);
    a_logged_edge_resumes(producing, consuming);
    a_batch_edge_is_served_again(producing, consuming);
    penstock_node_free(producing);
    penstock_node_free(consuming);
    return 0;
}
