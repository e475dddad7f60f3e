// A job that adds up numbers takes an unaligned checkpoint, crashes, and restores it. The barrier
// overtakes records, so the sum is right only if the data in flight is restored too.
#include "check.h"

#include <string.h>

enum { RECORDS = 40000, BARRIER_AFTER = 30000, READ_BEFORE_BARRIER = 5000 };

struct saved {
    void *data;
    size_t len;
};

// A real job would put this in durable storage.
struct checkpoint {
    int64_t next_number;
    int64_t sum;
    struct saved of_writer;
    struct saved of_gate;
};

struct job {
    penstock_node *producing;
    penstock_node *consuming;
    penstock_writer *writer;
    penstock_gate *gate;
};

static struct job start(uint32_t attempt) {
    struct job job;
    penstock_options *options;
    check(penstock_options_new(&options));
    check(penstock_options_set(options, "listen", "tcp://127.0.0.1:0"));
    check(penstock_node_start(options, &job.producing));
    check(penstock_node_start(NULL, &job.consuming));
    penstock_options_free(options);

    penstock_route route = {.kind = PENSTOCK_ROUTE_GLOBAL, .consumers = 1};
    penstock_source source = {.partition = {.edge = "numbers", .attempt = attempt}};
    check(penstock_node_url(job.producing, &source.node));
    check(penstock_writer_open(job.producing, &source.partition, &route, NULL, &job.writer));
    check(penstock_gate_open(job.consuming, PENSTOCK_EDGE_PIPELINED, &source, 1, NULL, &job.gate));
    return job;
}

static void stop(struct job job) {
    penstock_writer_free(job.writer);
    penstock_gate_free(job.gate);
    penstock_node_free(job.producing);
    penstock_node_free(job.consuming);
}

// These all fit the writer's segments, so one thread can write them first and read them later.
static void write_numbers(penstock_writer *writer, int64_t first, int64_t end) {
    for (int64_t number = first; number < end; number++) {
        check(penstock_writer_write(writer, NULL, &number, sizeof number, PENSTOCK_FOREVER));
    }
}

static int64_t number_in(penstock_bytes record) {
    int64_t number;
    require(record.len == sizeof number, "a record has the wrong size");
    memcpy(&number, record.data, sizeof number);
    return number;
}

static struct saved copy(penstock_bytes lent) {
    struct saved saved = {.data = malloc(lent.len), .len = lent.len};
    require(saved.data != NULL, "out of memory");
    memcpy(saved.data, lent.data, lent.len);
    return saved;
}

static struct checkpoint run_until_the_crash(void) {
    struct job job = start(0);
    struct checkpoint checkpoint = {.next_number = BARRIER_AFTER};
    write_numbers(job.writer, 0, BARRIER_AFTER);
    for (int i = 0; i < READ_BEFORE_BARRIER; i++) {
        penstock_bytes record;
        check(penstock_gate_read(job.gate, &record, PENSTOCK_FOREVER));
        checkpoint.sum += number_in(record);
    }

    penstock_event barrier = {.kind = PENSTOCK_EVENT_UNALIGNED_BARRIER, .checkpoint = 1};
    penstock_bytes in_flight;
    check(penstock_writer_write_event(job.writer, &barrier, PENSTOCK_FOREVER));
    check(penstock_writer_take_in_flight(job.writer, &in_flight, PENSTOCK_FOREVER));
    checkpoint.of_writer = copy(in_flight);

    // This reader is too busy for more records, so it takes only what overtakes them. The sum that
    // it has at the barrier is its snapshot.
    const penstock_item *item;
    check(penstock_gate_next_urgent(job.gate, &item, PENSTOCK_FOREVER));
    require(item->event.kind == PENSTOCK_EVENT_UNALIGNED_BARRIER, "the barrier did not come");
    check(penstock_gate_next_urgent(job.gate, &item, PENSTOCK_FOREVER));
    require(item->kind == PENSTOCK_ITEM_SAVED, "the checkpoint did not complete");
    checkpoint.of_gate = copy(item->in_flight);

    stop(job);
    return checkpoint;
}

static int64_t run_from(struct checkpoint checkpoint) {
    struct job job = start(1);
    check(penstock_gate_restore(job.gate, checkpoint.of_gate.data, checkpoint.of_gate.len));
    check(penstock_writer_restore(job.writer, checkpoint.of_writer.data, checkpoint.of_writer.len,
                                  PENSTOCK_FOREVER));
    write_numbers(job.writer, checkpoint.next_number, RECORDS);
    check(penstock_writer_finish(job.writer, 0));

    int64_t sum = checkpoint.sum;
    penstock_bytes record;
    while (check(penstock_gate_read(job.gate, &record, PENSTOCK_FOREVER)) != PENSTOCK_END) {
        sum += number_in(record);
    }
    check(penstock_writer_finish(job.writer, PENSTOCK_FOREVER));
    stop(job);
    return sum;
}

int main(void) {
    struct checkpoint checkpoint = run_until_the_crash();
    int64_t sum = run_from(checkpoint);
    require(sum == (int64_t)RECORDS * (RECORDS - 1) / 2, "a record was lost or counted twice");
    printf(
        "the sum is right after restoring %zu bytes in flight at the writer and %zu at the gate\n",
        checkpoint.of_writer.len, checkpoint.of_gate.len);
    free(checkpoint.of_writer.data);
    free(checkpoint.of_gate.data);
    return EXIT_SUCCESS;
}
