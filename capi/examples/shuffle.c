// A keyed shuffle over TCP, from two producers to three consumers. It checks that every record
// arrives once, in its producer's order, at the consumer that owns its key.
#include "check.h"

#include <pthread.h>
#include <string.h>

enum { PRODUCERS = 2, CONSUMERS = 3, RECORDS_EACH = 50000, USERS = 1000 };

static const penstock_route ROUTE = {.kind = PENSTOCK_ROUTE_KEY, .consumers = CONSUMERS};

struct click {
    int64_t user;
    int64_t number;
};

struct task {
    pthread_t thread;
    penstock_node *node;
    const char *producers_url;
    uint32_t index;
    int64_t records;
};

static void *produce(void *argument) {
    struct task *task = argument;
    penstock_partition partition = {.edge = "clicks", .producer = task->index};
    penstock_writer *writer;
    check(penstock_writer_open(task->node, &partition, &ROUTE, NULL, &writer));
    for (int64_t number = 0; number < RECORDS_EACH; number++) {
        struct click click = {.user = number % USERS, .number = number};
        penstock_key key = {.kind = PENSTOCK_KEY_I64, .number = click.user};
        check(penstock_writer_write(writer, &key, &click, sizeof click, PENSTOCK_FOREVER));
    }
    check(penstock_writer_finish(writer, PENSTOCK_FOREVER));
    penstock_writer_free(writer);
    return NULL;
}

static int owns(uint32_t consumer, int64_t user) {
    penstock_key key = {.kind = PENSTOCK_KEY_I64, .number = user};
    uint32_t group;
    uint32_t first;
    uint32_t end;
    check(penstock_route_key_group(&ROUTE, &key, &group));
    check(penstock_route_key_group_range(&ROUTE, consumer, &first, &end));
    return first <= group && group < end;
}

static void *consume(void *argument) {
    struct task *task = argument;
    penstock_source sources[PRODUCERS];
    for (uint32_t producer = 0; producer < PRODUCERS; producer++) {
        sources[producer] = (penstock_source){.node = task->producers_url,
                                              .partition = {.edge = "clicks", .producer = producer},
                                              .subpartition = task->index};
    }
    penstock_gate *gate;
    check(penstock_gate_open(task->node, PENSTOCK_EDGE_PIPELINED, sources, PRODUCERS, NULL, &gate));

    int64_t least_next[PRODUCERS] = {0};
    const penstock_item *item;
    while (check(penstock_gate_next(gate, PENSTOCK_READ_BULK, &item, PENSTOCK_FOREVER)) !=
           PENSTOCK_END) {
        for (size_t i = 0; i < item->count; i++) {
            // A record is aligned only if its writer asks for that, so this copies it out.
            struct click click;
            require(item->records[i].len == sizeof click, "a record has the wrong size");
            memcpy(&click, item->records[i].data, sizeof click);
            require(click.user == click.number % USERS, "a record is damaged");
            require(owns(task->index, click.user), "a record came to the wrong consumer");
            require(click.number >= least_next[item->channel], "a record is out of order");
            least_next[item->channel] = click.number + 1;
            task->records++;
        }
    }
    penstock_gate_free(gate);
    return NULL;
}

int main(void) {
    penstock_options *options;
    check(penstock_options_new(&options));
    check(penstock_options_set(options, "listen", "tcp://127.0.0.1:0"));
    penstock_node *producing;
    penstock_node *consuming;
    check(penstock_node_start(options, &producing));
    check(penstock_node_start(NULL, &consuming));
    penstock_options_free(options);
    const char *url;
    check(penstock_node_url(producing, &url));

    struct task tasks[PRODUCERS + CONSUMERS];
    for (uint32_t i = 0; i < PRODUCERS + CONSUMERS; i++) {
        int produces = i < PRODUCERS;
        tasks[i] = (struct task){.node = produces ? producing : consuming,
                                 .producers_url = url,
                                 .index = produces ? i : i - PRODUCERS};
        int error = pthread_create(&tasks[i].thread, NULL, produces ? produce : consume, &tasks[i]);
        require(error == 0, "cannot start a thread");
    }
    int64_t records = 0;
    for (int i = 0; i < PRODUCERS + CONSUMERS; i++) {
        pthread_join(tasks[i].thread, NULL);
        records += tasks[i].records;
    }
    require(records == (int64_t)PRODUCERS * RECORDS_EACH, "records were lost");
    printf("%lld records reached the consumers that own their keys\n", (long long)records);

    penstock_node_free(consuming);
    penstock_node_free(producing);
    return EXIT_SUCCESS;
}
