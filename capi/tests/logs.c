// Appending to a log, and reading it here and from another node.
#include "support.h"

#include <pthread.h>
#include <time.h>

static const penstock_log_record *next_record(penstock_log_reader *reader) {
    const penstock_log_record *record;
    OK(penstock_log_reader_next(reader, &record, PATIENCE_MS));
    return record;
}

static void append(penstock_log *log) {
    penstock_header header = {.key = bytes_of("unit"), .value = bytes_of("C")};
    penstock_log_record records[] = {
        {.key = bytes_of("kitchen"),
         .value = bytes_of("21.5"),
         .headers = &header,
         .header_count = 1,
         .timestamp = 1000,
         .has_timestamp = 1},
        {.value = bytes_of("")},
        {.key = {.len = 1}},
    };
    uint64_t offset;
    INVALID(penstock_log_append(log, records, 3, &offset), "`key` is NULL");
    OK(penstock_log_append(log, records, 2, &offset));
    EQUAL(offset, 0);
    OK(penstock_log_sync(log));
    OK(penstock_log_durable_offset(log, &offset));
    EQUAL(offset, 2);
}

static penstock_position read_both(penstock_log_reader *reader) {
    penstock_position position;
    MISUSE(penstock_log_reader_position(reader, &position), "not read");
    const penstock_log_record *record = next_record(reader);
    TRUE(same(record->key, bytes_of("kitchen")) && same(record->value, bytes_of("21.5")));
    TRUE(record->timestamp == 1000 && record->header_count == 1);
    TRUE(same(record->headers[0].key, bytes_of("unit")));
    OK(penstock_log_reader_position(reader, &position));
    record = next_record(reader);
    TRUE(record->offset == 1 && record->key.data == NULL && record->value.data != NULL);
    TRUE(record->has_timestamp && record->timestamp > 1600000000000);
    EQUAL(penstock_log_reader_next(reader, &record, PATIENCE_MS), PENSTOCK_END);
    penstock_log_reader_free(reader);
    return position;
}

static void serve(penstock_log *log) {
    penstock_node *server = start_listening();
    penstock_node *client = start(with("io_threads", "0", NULL));
    const char *url = url_of(server);
    penstock_log_reader *reader;
    penstock_watch *watch;
    penstock_position taken;
    OK(penstock_node_serve_log(server, "readings-0", log));
    OK(penstock_log_reader_open_remote(client, url, "readings-0", NULL, NULL, &reader));
    penstock_position position = read_both(reader);
    OK(penstock_log_reader_open_remote(client, url, "readings-0", &position, NULL, &reader));
    EQUAL(next_record(reader)->offset, 1);
    penstock_log_reader_free(reader);

    EQUAL(penstock_log_wait_acknowledged(log, 1, &taken, 0), PENSTOCK_AGAIN);
    OK(penstock_node_acknowledge_log(client, url, "readings-0", &position, &watch));
    OK(penstock_watch_wait(watch, PATIENCE_MS));
    penstock_watch_free(watch);
    OK(penstock_log_wait_acknowledged(log, 1, &taken, PATIENCE_MS));
    EQUAL(taken.offset, 1);

    OK(penstock_node_stop_serving_log(server, "readings-0"));
    OK(penstock_node_acknowledge_log(client, url, "readings-0", &position, &watch));
    for (int i = 0; i < 2; i++) {
        CAUSE(penstock_watch_wait(watch, PATIENCE_MS), PENSTOCK_STORAGE,
              PENSTOCK_CAUSE_NO_SUCH_LOG);
    }
    penstock_watch_free(watch);
    penstock_node_free(client);
    penstock_node_free(server);
}

static void *append_soon(void *log) {
    penstock_log_record record = {.value = bytes_of("late")};
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    OK(penstock_log_append(log, &record, 1, NULL));
    return NULL;
}

static void follow(penstock_log *log) {
    penstock_log_reader *reader;
    const penstock_log_record *record;
    pthread_t thread;
    OK(penstock_log_reader_open(log, NULL, with("follow", "1", "start_at_end", "1", NULL),
                                &reader));
    EQUAL(penstock_log_reader_next(reader, &record, 10), PENSTOCK_AGAIN);
    EQUAL(pthread_create(&thread, NULL, append_soon, log), 0);
    OK(penstock_log_reader_next(reader, &record, PENSTOCK_FOREVER));
    EQUAL(record->offset, 2);
    EQUAL(pthread_join(thread, NULL), 0);
    OK(penstock_log_append(log, record, 1, NULL));
    penstock_log_reader_free(reader);
}

int main(void) {
    penstock_log *log;
    penstock_log *second;
    penstock_log_reader *reader;
    const penstock_log_record *record;
    uint64_t first;
    uint64_t last;
    OK(penstock_log_open("readings-0", with("sync_ms", "-1", NULL), &log));
    EQUAL(penstock_log_open("readings-0", NULL, &second), PENSTOCK_IN_USE);
    append(log);
    OK(penstock_log_reader_open(log, NULL, NULL, &reader));
    read_both(reader);
    serve(log);
    follow(log);
    OK(penstock_log_truncate(log, 3, &last));
    EQUAL(last, 3);
    OK(penstock_log_delete_before(log, 1));
    penstock_log_free(log);

    OK(penstock_log_open_read_only("readings-0", &log));
    MISUSE(penstock_log_sync(log), "only to be read");
    OK(penstock_log_offsets(log, &first, &last));
    TRUE(first == 1 && last == 3);
    OK(penstock_log_reader_open(log, NULL, with("start_offset", "0", NULL), &reader));
    penstock_log_free(log);
    CAUSE(penstock_log_reader_next(reader, &record, PATIENCE_MS), PENSTOCK_STORAGE,
          PENSTOCK_CAUSE_OUT_OF_RANGE);
    TRUE(penstock_last_failure()->start_offset == 1 && penstock_last_failure()->end_offset == 3);
    EQUAL(next_record(reader)->offset, 1);
    penstock_log_reader_free(reader);
    return 0;
}
