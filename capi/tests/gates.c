// Unions, events, failures, metrics, and freeing handles in any order.
#include "support.h"

static void a_join_reads_one_input_first(penstock_node *node) {
    penstock_writer *build = open_forward(node, "build");
    penstock_writer *probe = open_forward(node, "probe");
    penstock_gate *both = open_gate(node, "local", "build", 0);
    penstock_gate *second = open_gate(node, "local", "probe", 0);
    OK(penstock_gate_union(both, second));
    MISUSE(skip(second), "union");
    MISUSE(penstock_gate_union(both, second), "union");
    penstock_gate_free(second);
    OK(penstock_gate_report_inputs(both));
    OK(penstock_gate_pause_input(both, 1, 1));
    OK(penstock_gate_pause_channel(both, 0, 1));

    penstock_event watermark = {.kind = PENSTOCK_EVENT_WATERMARK, .watermark = -7};
    OK(write_text(probe, "probe"));
    end(probe);
    OK(penstock_writer_write_event(build, &watermark, 0));
    end(build);

    const penstock_item *item;
    EQUAL(penstock_gate_next(both, PENSTOCK_READ_EVENTS, &item, 10), PENSTOCK_AGAIN);
    OK(penstock_gate_pause_channel(both, 0, 0));
    item = next(both, PENSTOCK_READ_EVENTS);
    TRUE(item->kind == PENSTOCK_ITEM_INPUT_EVENT && item->event.watermark == -7);
    item = next(both, PENSTOCK_READ_EVENTS);
    TRUE(item->kind == PENSTOCK_ITEM_INPUT_ENDED && item->input == 0);
    OK(penstock_gate_pause_input(both, 1, 0));
    item = next(both, 0);
    TRUE(item->input == 1 && item->channel == 1 && same(item->records[0], bytes_of("probe")));
    EQUAL(skip(both), PENSTOCK_END);
    penstock_gate_free(both);
}

static void events_come_as_they_were_written(penstock_node *node) {
    const penstock_event events[] = {
        {.kind = PENSTOCK_EVENT_WATERMARK, .watermark = 70},
        {.kind = PENSTOCK_EVENT_IDLE},
        {.kind = PENSTOCK_EVENT_ACTIVE},
        {.kind = PENSTOCK_EVENT_CUSTOM, .data = "mine", .len = 4},
        {.kind = PENSTOCK_EVENT_CANCEL, .checkpoint = 4},
        {.kind = PENSTOCK_EVENT_END_OF_DATA, .drain = 1},
        {.kind = PENSTOCK_EVENT_ALIGNED_BARRIER, .checkpoint = 5},
    };
    const penstock_options *eager = with("flush_ms", "0", NULL);
    penstock_writer *writer = open_writer(node, "events", PENSTOCK_ROUTE_GLOBAL, 1, eager);
    penstock_gate *gate = open_gate(node, "local", "events", 0);
    for (size_t i = 0; i < COUNT(events); i++) {
        OK(penstock_writer_write_event(writer, &events[i], i % 2 ? 0 : PENSTOCK_FOREVER));
        const penstock_item *item = next(gate, PENSTOCK_READ_EVENTS | PENSTOCK_READ_BULK);
        EQUAL(item->kind, PENSTOCK_ITEM_EVENT);
        EQUAL(item->event.kind, events[i].kind);
        EQUAL(item->event.drain, events[i].drain);
        EQUAL(item->event.checkpoint, events[i].checkpoint);
        EQUAL(item->event.watermark, events[i].watermark);
        TRUE(same((penstock_bytes){item->event.data, item->event.len},
                  (penstock_bytes){events[i].data, events[i].len}));
    }
    const penstock_item *saved = next(gate, PENSTOCK_READ_EVENTS);
    TRUE(saved->kind == PENSTOCK_ITEM_SAVED && saved->event.checkpoint == 5);
    penstock_writer_free(writer);
    penstock_gate_free(gate);
}

static void a_failed_channel_spares_the_others(penstock_node *node) {
    penstock_writer *sound = open_forward(node, "sound");
    penstock_writer *broken = open_forward(node, "broken");
    penstock_source sources[] = {{.node = "local", .partition = {.edge = "sound"}},
                                 {.node = "local", .partition = {.edge = "broken"}}};
    penstock_gate *gate;
    penstock_watch *watch;
    penstock_watch *another;
    OK(penstock_gate_open(node, PENSTOCK_EDGE_PIPELINED, sources, 2, NULL, &gate));
    OK(penstock_gate_watch(gate, &watch));
    MISUSE(penstock_gate_watch(gate, &another), "already");
    EQUAL(penstock_watch_wait(watch, 0), PENSTOCK_AGAIN);

    penstock_writer_free(broken);
    CAUSE(skip(gate), PENSTOCK_CHANNEL_FAILED, PENSTOCK_CAUSE_PRODUCER_DROPPED);
    EQUAL(penstock_last_failure()->channel, 1);
    OK(write_text(sound, "still here"));
    end(sound);
    READS(gate, "still here");
    for (int i = 0; i < 2; i++) {
        CAUSE(skip(gate), PENSTOCK_INCOMPLETE, PENSTOCK_CAUSE_PRODUCER_DROPPED);
        EQUAL(penstock_watch_wait(watch, PATIENCE_MS), PENSTOCK_CHANNEL_FAILED);
    }
    penstock_gate_free(gate);
    penstock_watch_free(watch);
}

static void cancelling_reaches_only_its_attempt(penstock_node *node) {
    penstock_partition partition = {.edge = "cancelled", .job = 9, .attempt = 2};
    penstock_route route = {.consumers = 1};
    penstock_writer *writer;
    penstock_watch *watch;
    OK(penstock_writer_open(node, &partition, &route, NULL, &writer));
    OK(penstock_writer_watch(writer, &watch));
    OK(penstock_node_cancel(node, 2, 9));
    EQUAL(penstock_watch_wait(watch, 0), PENSTOCK_AGAIN);
    OK(penstock_node_cancel(node, 9, 2));
    CAUSE(penstock_watch_wait(watch, PATIENCE_MS), PENSTOCK_CHANNEL_FAILED,
          PENSTOCK_CAUSE_CANCELLED);
    for (int i = 0; i < 2; i++) {
        CAUSE(penstock_writer_finish(writer, 0), PENSTOCK_CHANNEL_FAILED, PENSTOCK_CAUSE_CANCELLED);
    }
    penstock_watch_free(watch);
    penstock_writer_free(writer);
}

static void delivery_can_wait_for_an_acknowledgement(penstock_node *node) {
    penstock_source source = {.node = "local", .partition = {.edge = "manual"}};
    penstock_writer *writer = open_forward(node, "manual");
    penstock_gate *gate = open_source(node, PENSTOCK_EDGE_PIPELINED, source,
                                      with("manual_acknowledgement", "1", NULL));
    EQUAL(penstock_writer_finish(writer, 0), PENSTOCK_AGAIN);
    EQUAL(skip(gate), PENSTOCK_END);
    EQUAL(penstock_writer_finish(writer, 10), PENSTOCK_AGAIN);
    OK(penstock_gate_acknowledge(gate));
    OK(penstock_writer_finish(writer, PATIENCE_MS));
    penstock_writer_free(writer);
    penstock_gate_free(gate);
}

static uint32_t segments_with_links(const char *links) {
    penstock_node *node = start(with("links", links, NULL));
    penstock_metrics *metrics;
    const penstock_usage *usage;
    OK(penstock_node_metrics(node, &metrics));
    OK(penstock_metrics_usage(metrics, &usage));
    uint32_t segments = usage->segments;
    penstock_metrics_free(metrics);
    penstock_node_free(node);
    return segments;
}

// Each link takes a segment of the pool, and its tables take much less than another.
static void the_pool_counts_the_segments_of_links(void) {
    TRUE(segments_with_links("102") + 50 > segments_with_links("2"));
}

static void metrics_outlive_their_node(void) {
    penstock_node *node = start(NULL);
    penstock_writer *writer = open_forward(node, "counted");
    penstock_gate *gate = open_gate(node, "local", "counted", 0);
    OK(write_text(writer, "one"));
    OK(write_text(writer, "two"));
    OK(penstock_gate_pause_channel(gate, 0, 1));
    penstock_metrics *metrics;
    OK(penstock_node_metrics(node, &metrics));
    penstock_writer_free(writer);
    penstock_gate_free(gate);
    penstock_node_free(node);

    const penstock_usage *usage;
    const penstock_output_metrics *output;
    const penstock_input_metrics *input;
    const penstock_gate_metrics *of_gate;
    OK(penstock_metrics_usage(metrics, &usage));
    TRUE(usage->segment_size == 32768 && usage->partitions == 1 && usage->segments_in_use == 1);
    OK(penstock_metrics_output(metrics, 0, &output));
    TRUE(output->records == 2 && output->credit == -1);
    EQUAL(strcmp(output->partition.edge, "counted"), 0);
    OK(penstock_metrics_input(metrics, 0, &input));
    OK(penstock_metrics_gate(metrics, 0, &of_gate));
    TRUE(input->is_paused && input->gate == of_gate->gate);
    EQUAL(penstock_metrics_output(metrics, 1, &output), PENSTOCK_END);
    penstock_metrics_free(metrics);
}

// A record that is lent, and room that is reserved, stay valid whatever else is freed.
static void handles_are_freed_in_any_order(void) {
    enum { NODE, WRITER, GATE, WATCH, HANDLES };
    for (int order = 0; order < 4 * 3 * 2; order++) {
        penstock_node *node = start(with("memory", "1000000", NULL));
        penstock_writer *writer = open_forward(node, "freed");
        penstock_gate *gate = open_gate(node, "local", "freed", 0);
        penstock_watch *watch;
        penstock_bytes record;
        void *room;
        OK(penstock_writer_watch(writer, &watch));
        OK(write_text(writer, "lent"));
        OK(penstock_writer_flush(writer));
        OK(penstock_gate_read(gate, &record, PATIENCE_MS));
        OK(penstock_writer_reserve(writer, 0, 100, &room, 0));

        int left[HANDLES] = {NODE, WRITER, GATE, WATCH};
        int digits = order;
        for (int count = HANDLES; count > 0; digits /= count--) {
            int chosen = left[digits % count];
            left[digits % count] = left[count - 1];
            if (chosen == NODE) {
                penstock_node_free(node);
            } else if (chosen == WRITER) {
                memset(room, 1, 100);
                penstock_writer_free(writer);
            } else if (chosen == GATE) {
                TRUE(same(record, bytes_of("lent")));
                penstock_gate_free(gate);
            } else {
                penstock_watch_free(watch);
            }
        }
    }
}

int main(void) {
    penstock_node *node = start(NULL);
    a_join_reads_one_input_first(node);
    events_come_as_they_were_written(node);
    a_failed_channel_spares_the_others(node);
    cancelling_reaches_only_its_attempt(node);
    delivery_can_wait_for_an_acknowledgement(node);
    penstock_node_free(node);
    the_pool_counts_the_segments_of_links();
    metrics_outlive_their_node();
    handles_are_freed_in_any_order();
    return 0;
}
