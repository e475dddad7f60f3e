// The work of `penstock bench shuffle --record-bytes 8`, from C. It prints records per second.
//
// Usage: bench local|tcp rebalance|key CHANNELS SECONDS BULK
//
// BULK is the number of records in a call, or 0 for the single calls.
#define _POSIX_C_SOURCE 200809L
#include "check.h"

#include <pthread.h>
#include <string.h>
#include <time.h>

enum {
    MEMORY_BASE = 64 << 20,
    MEMORY_PER_CHANNEL = 160 << 10,
    CHANNELS_MAX = 32768,
    BULK_MAX = 1 << 24,
    // About this many records are written between two looks at the clock.
    BURST = 8192,
};

static const char USAGE[] = "usage: bench local|tcp rebalance|key CHANNELS SECONDS BULK";

struct run {
    penstock_node *producing;
    penstock_node *consuming;
    const char *url;
    int is_keyed;
    uint32_t channels;
    double seconds;
    size_t bulk;
    double seconds_writing;
};

struct totals {
    uint64_t records;
    uint64_t sum;
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static penstock_writer *open_writer(const struct run *run, const char *edge, int32_t route_kind,
                                    uint32_t consumers) {
    penstock_partition partition = {.edge = edge};
    penstock_route route = {.kind = route_kind, .consumers = consumers};
    penstock_writer *writer;
    check(penstock_writer_open(run->producing, &partition, &route, NULL, &writer));
    return writer;
}

static void finish(penstock_writer *writer) {
    check(penstock_writer_finish(writer, PENSTOCK_FOREVER));
    penstock_writer_free(writer);
}

static uint64_t write_singly(const struct run *run, penstock_writer *writer, double end) {
    penstock_key key = {.kind = PENSTOCK_KEY_I64};
    const penstock_key *by = run->is_keyed ? &key : NULL;
    uint64_t records = 0;
    for (; now() < end; records += BURST) {
        for (uint64_t number = records; number < records + BURST; number++) {
            uint64_t record = number;
            key.number = (int64_t)number;
            check(penstock_writer_write(writer, by, &record, sizeof record, PENSTOCK_FOREVER));
        }
    }
    return records;
}

static uint64_t write_in_bulk(const struct run *run, penstock_writer *writer, double end) {
    const size_t bulk = run->bulk;
    uint64_t *numbers = malloc(bulk * sizeof *numbers);
    require(numbers != NULL, "out of memory");
    penstock_column column = {.data = numbers, .count = bulk, .size = sizeof *numbers};
    int32_t key_kind = run->is_keyed ? PENSTOCK_KEY_I64 : PENSTOCK_KEY_NONE;
    const penstock_column *keys = run->is_keyed ? &column : NULL;
    uint64_t records = 0;
    while (now() < end) {
        for (uint64_t burst_end = records + BURST; records < burst_end; records += bulk) {
            for (size_t i = 0; i < bulk; i++) {
                numbers[i] = records + i;
            }
            size_t written = 0;
            check(penstock_writer_write_bulk(writer, key_kind, keys, &column, &written,
                                             PENSTOCK_FOREVER));
        }
    }
    free(numbers);
    return records;
}

static void *produce(void *argument) {
    struct run *run = argument;
    int32_t route_kind = run->is_keyed ? PENSTOCK_ROUTE_KEY : PENSTOCK_ROUTE_REBALANCE;
    penstock_writer *writer = open_writer(run, "bench", route_kind, run->channels);
    penstock_writer *report = open_writer(run, "bench-totals", PENSTOCK_ROUTE_GLOBAL, 1);
    // The end of this empty partition tells both sides that the other is there.
    finish(open_writer(run, "bench-start", PENSTOCK_ROUTE_GLOBAL, 1));

    double start = now();
    double end = start + run->seconds;
    uint64_t records = run->bulk ? write_in_bulk(run, writer, end) : write_singly(run, writer, end);
    finish(writer);
    run->seconds_writing = now() - start;

    // Halving the even factor first keeps the sum right when it wraps.
    uint64_t sum = records % 2 ? (records - 1) / 2 * records : records / 2 * (records - 1);
    struct totals totals = {.records = records, .sum = sum};
    check(penstock_writer_write(report, NULL, &totals, sizeof totals, PENSTOCK_FOREVER));
    finish(report);
    return NULL;
}

static penstock_gate *open_gate(const struct run *run, const char *edge, uint32_t subpartition) {
    penstock_source source = {
        .node = run->url, .partition = {.edge = edge}, .subpartition = subpartition};
    penstock_gate *gate;
    check(penstock_gate_open(run->consuming, PENSTOCK_EDGE_PIPELINED, &source, 1, NULL, &gate));
    return gate;
}

static void read_end(penstock_gate *gate) {
    penstock_bytes record;
    require(check(penstock_gate_read(gate, &record, PENSTOCK_FOREVER)) == PENSTOCK_END,
            "there is a record too many");
    penstock_gate_free(gate);
}

static uint64_t number_in(const void *record, size_t len) {
    uint64_t number;
    require(len == sizeof number, "a record has the wrong size");
    memcpy(&number, record, sizeof number);
    return number;
}

static struct totals read_singly(penstock_gate *gate) {
    struct totals totals = {0};
    penstock_bytes record;
    while (check(penstock_gate_read(gate, &record, PENSTOCK_FOREVER)) == PENSTOCK_OK) {
        totals.records++;
        totals.sum += number_in(record.data, record.len);
    }
    return totals;
}

static struct totals read_in_bulk(penstock_gate *gate) {
    struct totals totals = {0};
    const penstock_item *item;
    while (check(penstock_gate_next(gate, PENSTOCK_READ_STRIDED, &item, PENSTOCK_FOREVER)) ==
           PENSTOCK_OK) {
        totals.records += item->count;
        if (item->stride > 0) {
            for (size_t i = 0; i < item->count; i++) {
                totals.sum += number_in((const char *)item->data + i * item->stride, item->size);
            }
        } else {
            for (size_t i = 0; i < item->count; i++) {
                totals.sum += number_in(item->records[i].data, item->records[i].len);
            }
        }
    }
    return totals;
}

static struct totals consume(const struct run *run, double *seconds) {
    penstock_gate *gate = open_gate(run, "bench", 0);
    for (uint32_t channel = 1; channel < run->channels; channel++) {
        penstock_gate *other = open_gate(run, "bench", channel);
        check(penstock_gate_union(gate, other));
        penstock_gate_free(other);
    }
    read_end(open_gate(run, "bench-start", 0));

    double start = now();
    struct totals totals = run->bulk ? read_in_bulk(gate) : read_singly(gate);
    *seconds = now() - start;

    penstock_gate *report = open_gate(run, "bench-totals", 0);
    penstock_bytes written;
    require(check(penstock_gate_read(report, &written, PENSTOCK_FOREVER)) == PENSTOCK_OK &&
                written.len == sizeof totals && memcmp(written.data, &totals, sizeof totals) == 0,
            "records were lost or damaged");
    read_end(report);
    penstock_gate_free(gate);
    return totals;
}

static int is_second_of(const char *argument, const char *first, const char *second) {
    require(strcmp(argument, first) == 0 || strcmp(argument, second) == 0, USAGE);
    return strcmp(argument, second) == 0;
}

static double number_between(const char *argument, double least, double most) {
    char *end;
    double number = strtod(argument, &end);
    require(end != argument && *end == '\0' && least <= number && number <= most, USAGE);
    return number;
}

int main(int count, char **arguments) {
    require(count == 6, USAGE);
    int uses_tcp = is_second_of(arguments[1], "local", "tcp");
    struct run run = {.is_keyed = is_second_of(arguments[2], "rebalance", "key"),
                      .channels = (uint32_t)number_between(arguments[3], 1, CHANNELS_MAX),
                      .seconds = number_between(arguments[4], 0, 1e9),
                      .bulk = (size_t)number_between(arguments[5], 0, BULK_MAX)};

    penstock_options *options;
    int64_t memory = MEMORY_BASE + (int64_t)run.channels * MEMORY_PER_CHANNEL;
    check(penstock_options_new(&options));
    check(penstock_options_set_int(options, "memory", memory));
    check(penstock_options_set_int(options, "io_threads", 0));
    check(penstock_node_start(options, &run.consuming));
    run.producing = run.consuming;
    if (uses_tcp) {
        check(penstock_options_set(options, "listen", "tcp://127.0.0.1:0"));
        check(penstock_node_start(options, &run.producing));
    }
    penstock_options_free(options);
    check(penstock_node_url(run.producing, &run.url));

    pthread_t writing;
    require(pthread_create(&writing, NULL, produce, &run) == 0, "cannot start a thread");
    double seconds_reading;
    struct totals totals = consume(&run, &seconds_reading);
    // Closing sends the last acknowledgement, which nothing else would drive.
    if (uses_tcp) {
        penstock_node_free(run.consuming);
    }
    pthread_join(writing, NULL);
    penstock_node_free(run.producing);

    double slowest = seconds_reading > run.seconds_writing ? seconds_reading : run.seconds_writing;
    printf("%.0f\n", (double)totals.records / slowest);
    return EXIT_SUCCESS;
}
