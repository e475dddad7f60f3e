// A peer's reset raises no SIGPIPE, which would end this program, and no disposition changes.
//
// A relay of the test's own stands between two nodes, and breaks the connection in mid-stream.
#include "support.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { SIGNALS = 32, RECORD_SIZE = 30000, LOG_RECORDS = 100, TURNS_MAX = 100000 };

static const char RECORD[RECORD_SIZE];

// One thread drives both nodes and the relay, so the producer does nothing during the reset.
struct relay {
    penstock_node *producing;
    penstock_node *consuming;
    char url[40];
    int listener;
    int to_consumer;
    int to_producer;
    int is_tcp;
    size_t passed;
};

// Small buffers keep a sender waiting in the middle of a frame, so that what it does after the
// reset is to go on with `sendfile`, and not to send a header.
static int tcp_socket(void) {
    int size = 4096;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    EQUAL(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size), 0);
    EQUAL(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof size), 0);
    return fd;
}

static struct sockaddr_in listen_on_loopback(int fd) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    EQUAL(bind(fd, (struct sockaddr *)&address, size), 0);
    EQUAL(listen(fd, 1), 0);
    EQUAL(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
    EQUAL(getsockname(fd, (struct sockaddr *)&address, &size), 0);
    return address;
}

static struct relay start_relay(int is_tcp) {
    struct relay relay = {.to_consumer = -1, .is_tcp = is_tcp};
    relay.consuming = start(with("io_threads", "0", NULL));
    relay.listener = socket(AF_INET, SOCK_STREAM, 0);
    int port = ntohs(listen_on_loopback(relay.listener).sin_port);
    snprintf(relay.url, sizeof relay.url, "tcp://127.0.0.1:%d", port);

    if (is_tcp) {
        char number[16];
        int listener = tcp_socket();
        struct sockaddr_in address = listen_on_loopback(listener);
        snprintf(number, sizeof number, "%d", listener);
        relay.producing = start(with("io_threads", "0", "listener_fd", number, NULL));
        EQUAL(close(listener), 0);
        relay.to_producer = tcp_socket();
        EQUAL(connect(relay.to_producer, (struct sockaddr *)&address, sizeof address), 0);
    } else {
        struct sockaddr_un path = {.sun_family = AF_UNIX, .sun_path = "producer.sock"};
        relay.producing = start(with("io_threads", "0", "listen", "unix://producer.sock", NULL));
        relay.to_producer = socket(AF_UNIX, SOCK_STREAM, 0);
        EQUAL(connect(relay.to_producer, (struct sockaddr *)&path, sizeof path), 0);
    }
    return relay;
}

// After the reset, either side may be gone.
static size_t pass(int from, int to) {
    char bytes[16384];
    ssize_t len = recv(from, bytes, sizeof bytes, MSG_DONTWAIT);
    if (len <= 0 || send(to, bytes, (size_t)len, MSG_NOSIGNAL) != len) {
        return 0;
    }
    return (size_t)len;
}

static void turn(struct relay *relay) {
    OK(penstock_node_poll(relay->producing, 0));
    OK(penstock_node_poll(relay->consuming, 0));
    if (relay->to_consumer < 0) {
        relay->to_consumer = accept(relay->listener, NULL, NULL);
        return;
    }
    size_t passed = pass(relay->to_producer, relay->to_consumer);
    if (pass(relay->to_consumer, relay->to_producer) + passed == 0) {
        poll(NULL, 0, 1);
    }
    relay->passed += passed;
}

static uint32_t links_of(const penstock_node *node) {
    penstock_metrics *metrics;
    const penstock_usage *usage;
    OK(penstock_node_metrics(node, &metrics));
    OK(penstock_metrics_usage(metrics, &usage));
    uint32_t links = usage->links;
    penstock_metrics_free(metrics);
    return links;
}

// After either of these, the very next write to the socket gets EPIPE. On the Unix socket the
// producer has nothing to read that could warn it.
static void reset(struct relay *relay) {
    if (relay->is_tcp) {
        struct linger at_once = {.l_onoff = 1};
        EQUAL(shutdown(relay->to_producer, SHUT_WR), 0);
        EQUAL(setsockopt(relay->to_producer, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once), 0);
        EQUAL(close(relay->to_producer), 0);
        relay->to_producer = -1;
    } else {
        EQUAL(shutdown(relay->to_producer, SHUT_RD), 0);
    }
}

static void stop_relay(struct relay *relay) {
    close(relay->to_producer);
    close(relay->to_consumer);
    close(relay->listener);
    penstock_node_free(relay->consuming);
    penstock_node_free(relay->producing);
}

static void during_a_send(int is_tcp) {
    struct relay relay = start_relay(is_tcp);
    penstock_writer *writer = open_forward(relay.producing, "sent");
    penstock_gate *gate = open_gate(relay.consuming, relay.url, "sent", 0);
    OK(write_text(writer, "first"));
    OK(penstock_writer_flush(writer));
    penstock_bytes record;
    for (int turns = 0; penstock_gate_read(gate, &record, 0) != PENSTOCK_OK; turns++) {
        TRUE(turns < TURNS_MAX);
        turn(&relay);
    }

    // The consumer has given credit, so the flush sends this.
    reset(&relay);
    OK(penstock_writer_write(writer, NULL, RECORD, RECORD_SIZE, 0));
    CAUSE(penstock_writer_finish(writer, PATIENCE_MS), PENSTOCK_CHANNEL_FAILED,
          PENSTOCK_CAUSE_CONNECTION_LOST);
    penstock_writer_free(writer);
    penstock_gate_free(gate);
    stop_relay(&relay);
}

static void during_a_fetch(const penstock_log *log, size_t after_bytes) {
    struct relay relay = start_relay(1);
    penstock_log_reader *reader;
    const penstock_log_record *record;
    OK(penstock_node_serve_log(relay.producing, "big-0", log));
    OK(penstock_log_reader_open_remote(relay.consuming, relay.url, "big-0", NULL, NULL, &reader));
    for (int turns = 0; relay.passed < after_bytes; turns++) {
        TRUE(turns < TURNS_MAX && penstock_log_reader_next(reader, &record, 0) >= 0);
        turn(&relay);
    }

    EQUAL(links_of(relay.producing), 1);
    reset(&relay);
    for (int turns = 0; links_of(relay.producing) > 0; turns++) {
        TRUE(turns < TURNS_MAX && penstock_log_reader_next(reader, &record, 0) >= 0);
        turn(&relay);
    }
    penstock_log_reader_free(reader);
    stop_relay(&relay);
}

int main(void) {
    struct sigaction before[SIGNALS] = {0};
    sigset_t mask;
    sigemptyset(&mask);
    EQUAL(pthread_sigmask(SIG_SETMASK, &mask, NULL), 0);
    TRUE(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    for (int number = 1; number < SIGNALS; number++) {
        EQUAL(sigaction(number, NULL, &before[number]), 0);
    }

    penstock_log *log;
    penstock_log_record record = {.value = {.data = RECORD, .len = RECORD_SIZE}};
    OK(penstock_log_open("big-0", with("sync_ms", "-1", NULL), &log));
    for (int i = 0; i < LOG_RECORDS; i++) {
        OK(penstock_log_append(log, &record, 1, NULL));
    }
    for (int is_tcp = 0; is_tcp <= 1; is_tcp++) {
        during_a_send(is_tcp);
    }
    for (size_t after_bytes = 10000; after_bytes < 200000; after_bytes *= 3) {
        during_a_fetch(log, after_bytes);
    }
    penstock_log_free(log);

    EQUAL(pthread_sigmask(SIG_SETMASK, NULL, &mask), 0);
    for (int number = 1; number < SIGNALS; number++) {
        struct sigaction after;
        EQUAL(sigaction(number, NULL, &after), 0);
        TRUE(after.sa_handler == before[number].sa_handler);
        EQUAL(sigismember(&mask, number), 0);
    }
    return 0;
}
