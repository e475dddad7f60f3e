// A call that waits is woken also in an exit handler, when the thread's own storage is gone.
#include "support.h"

#include <pthread.h>
#include <time.h>

static penstock_node *node;
static penstock_writer *writer;
static penstock_gate *gate;

static void *write_later(void *unused) {
    nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    OK(write_text(writer, "last"));
    end(writer);
    return unused;
}

static void read_the_rest(void) {
    pthread_t thread;
    penstock_bytes record;
    EQUAL(pthread_create(&thread, NULL, write_later, NULL), 0);
    OK(penstock_gate_read(gate, &record, PENSTOCK_FOREVER));
    TRUE(same(record, bytes_of("last")));
    EQUAL(penstock_gate_read(gate, &record, PENSTOCK_FOREVER), PENSTOCK_END);
    EQUAL(pthread_join(thread, NULL), 0);
    penstock_gate_free(gate);
    penstock_node_free(node);
}

int main(void) {
    node = start(NULL);
    writer = open_forward(node, "exiting");
    gate = open_gate(node, "local", "exiting", 0);
    penstock_bytes record;
    EQUAL(penstock_gate_read(gate, &record, 1), PENSTOCK_AGAIN);
    EQUAL(atexit(read_the_rest), 0);
    return 0;
}
