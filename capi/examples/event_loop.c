// Two nodes, a writer and a reader in one loop around poll(2). The process has no other thread.
#define _POSIX_C_SOURCE 200809L
#include "check.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <string.h>

enum { NODES = 2, RECORDS = 1000000 };

static int count_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    require(tasks != NULL, "cannot list the threads");
    int count = 0;
    for (struct dirent *entry = readdir(tasks); entry != NULL; entry = readdir(tasks)) {
        count += entry->d_name[0] != '.';
    }
    closedir(tasks);
    return count;
}

// A real program would add its own descriptors here.
static void wait_for_work(penstock_node *nodes[NODES]) {
    struct pollfd watched[NODES];
    int32_t shortest = -1;
    for (int i = 0; i < NODES; i++) {
        int32_t timeout_ms;
        watched[i].events = POLLIN;
        check(penstock_node_fd(nodes[i], &watched[i].fd));
        check(penstock_node_prepare_wait(nodes[i], &timeout_ms));
        if (timeout_ms >= 0 && (shortest < 0 || timeout_ms < shortest)) {
            shortest = timeout_ms;
        }
    }
    require(poll(watched, NODES, shortest) >= 0 || errno == EINTR, "poll failed");
    for (int i = 0; i < NODES; i++) {
        check(penstock_node_poll(nodes[i], 0));
    }
}

// Returns PENSTOCK_OK once the reader has every record.
static penstock_code write_what_fits(penstock_writer *writer, int64_t *written) {
    for (; *written < RECORDS; ++*written) {
        void *room;
        if (check(penstock_writer_reserve(writer, 0, sizeof *written, &room, 0)) != PENSTOCK_OK) {
            return PENSTOCK_AGAIN;
        }
        memcpy(room, written, sizeof *written);
        check(penstock_writer_commit(writer, sizeof *written));
    }
    return check(penstock_writer_finish(writer, 0));
}

static penstock_code read_what_arrived(penstock_gate *gate, int64_t *read) {
    for (;; ++*read) {
        penstock_bytes record;
        penstock_code code = check(penstock_gate_read(gate, &record, 0));
        if (code != PENSTOCK_OK) {
            return code;
        }
        require(record.len == sizeof *read && memcmp(record.data, read, record.len) == 0,
                "a record is not the next one");
    }
}

int main(void) {
    penstock_options *options;
    penstock_node *nodes[NODES];
    check(penstock_options_new(&options));
    check(penstock_options_set_int(options, "io_threads", 0));
    check(penstock_node_start(options, &nodes[1]));
    check(penstock_options_set(options, "listen", "tcp://127.0.0.1:0"));
    check(penstock_node_start(options, &nodes[0]));
    penstock_options_free(options);

    penstock_route route = {.kind = PENSTOCK_ROUTE_GLOBAL, .consumers = 1};
    penstock_source source = {.partition = {.edge = "numbers"}};
    penstock_writer *writer;
    penstock_gate *gate;
    check(penstock_node_url(nodes[0], &source.node));
    check(penstock_writer_open(nodes[0], &source.partition, &route, NULL, &writer));
    check(penstock_gate_open(nodes[1], PENSTOCK_EDGE_PIPELINED, &source, 1, NULL, &gate));

    int64_t written = 0;
    int64_t read = 0;
    for (;;) {
        int is_delivered = write_what_fits(writer, &written) == PENSTOCK_OK;
        int has_ended = read_what_arrived(gate, &read) == PENSTOCK_END;
        require(count_threads() == 1, "there is another thread");
        if (is_delivered && has_ended) {
            break;
        }
        wait_for_work(nodes);
    }
    require(read == RECORDS, "records were lost");
    printf("one thread moved %lld records over TCP\n", (long long)read);
    penstock_gate_free(gate);
    penstock_writer_free(writer);

    // A node that closes waits to be heard by its peer, which only this thread can drive.
    for (;;) {
        int open = 0;
        for (int i = 0; i < NODES; i++) {
            open += check(penstock_node_close(nodes[i], 0)) == PENSTOCK_AGAIN;
        }
        if (open == 0) {
            break;
        }
        wait_for_work(nodes);
    }
    for (int i = 0; i < NODES; i++) {
        penstock_node_free(nodes[i]);
    }
    return EXIT_SUCCESS;
}
