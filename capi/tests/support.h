// What the tests share. Each is a program of its own, which runs in an empty directory.
#ifndef SUPPORT_H
#define SUPPORT_H

#define _POSIX_C_SOURCE 200809L

#include <penstock.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// This is long enough for a loaded machine, and turns a hang into a failure.
enum { PATIENCE_MS = 30000 };

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define EQUAL(found, wanted)                                                                       \
    equal((long long)(found), (long long)(wanted), #found, __FILE__, __LINE__)
#define TRUE(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, PENSTOCK_OK)
#define FAILS(call, wanted, words)                                                                 \
    (EQUAL(call, wanted), EQUAL(penstock_last_failure()->code, wanted),                            \
     TRUE(strstr(penstock_last_error(), words)))
#define INVALID(call, words) FAILS(call, PENSTOCK_INVALID, words)
#define MISUSE(call, words) FAILS(call, PENSTOCK_MISUSE, words)
#define CAUSE(call, code, wanted) (EQUAL(call, code), EQUAL(penstock_last_failure()->cause, wanted))
#define READS(gate, text) TRUE(reads(gate, text))

static inline void equal(long long found, long long wanted, const char *what, const char *file,
                         int line) {
    if (found != wanted) {
        fprintf(stderr, "%s:%d: %s is %lld, not %lld\nthe last error: %s\n", file, line, what,
                found, wanted, penstock_last_error());
        abort();
    }
}

// Takes names and values in turn, and then NULL. The options are valid until the next call.
static inline const penstock_options *with(const char *name, ...) {
    static penstock_options *options;
    penstock_options_free(options);
    OK(penstock_options_new(&options));
    va_list rest;
    va_start(rest, name);
    for (; name != NULL; name = va_arg(rest, const char *)) {
        OK(penstock_options_set(options, name, va_arg(rest, const char *)));
    }
    va_end(rest);
    return options;
}

static inline penstock_node *start(const penstock_options *options) {
    penstock_node *node;
    OK(penstock_node_start(options, &node));
    return node;
}

static inline penstock_node *start_listening(void) {
    return start(with("listen", "tcp://127.0.0.1:0", NULL));
}

static inline const char *url_of(const penstock_node *node) {
    const char *url;
    OK(penstock_node_url(node, &url));
    return url;
}

static inline penstock_writer *open_writer(const penstock_node *node, const char *edge,
                                           int32_t route_kind, uint32_t consumers,
                                           const penstock_options *options) {
    penstock_partition partition = {.edge = edge};
    penstock_route route = {.kind = route_kind, .consumers = consumers};
    penstock_writer *writer;
    OK(penstock_writer_open(node, &partition, &route, options, &writer));
    return writer;
}

static inline penstock_writer *open_forward(const penstock_node *node, const char *edge) {
    return open_writer(node, edge, PENSTOCK_ROUTE_GLOBAL, 1, NULL);
}

static inline penstock_gate *open_source(const penstock_node *node, int32_t edge_kind,
                                         penstock_source source, const penstock_options *options) {
    penstock_gate *gate;
    OK(penstock_gate_open(node, edge_kind, &source, 1, options, &gate));
    return gate;
}

static inline penstock_gate *open_gate(const penstock_node *node, const char *url, const char *edge,
                                       uint32_t subpartition) {
    penstock_source source = {
        .node = url, .partition = {.edge = edge}, .subpartition = subpartition};
    return open_source(node, PENSTOCK_EDGE_PIPELINED, source, NULL);
}

static inline penstock_code write_text(penstock_writer *writer, const char *text) {
    return penstock_writer_write(writer, NULL, text, strlen(text), PATIENCE_MS);
}

static inline void end(penstock_writer *writer) {
    TRUE(penstock_writer_finish(writer, 0) >= 0);
    penstock_writer_free(writer);
}

static inline penstock_bytes bytes_of(const char *text) {
    return (penstock_bytes){.data = text, .len = strlen(text)};
}

static inline int same(penstock_bytes one, penstock_bytes other) {
    return one.len == other.len && (one.len == 0 || memcmp(one.data, other.data, one.len) == 0);
}

static inline int reads(penstock_gate *gate, const char *text) {
    penstock_bytes record;
    return penstock_gate_read(gate, &record, PATIENCE_MS) == PENSTOCK_OK &&
           same(record, bytes_of(text));
}

static inline penstock_code skip(penstock_gate *gate) {
    penstock_bytes record;
    return penstock_gate_read(gate, &record, PATIENCE_MS);
}

static inline const penstock_item *next(penstock_gate *gate, uint32_t flags) {
    const penstock_item *item;
    OK(penstock_gate_next(gate, flags, &item, PATIENCE_MS));
    return item;
}

#endif
