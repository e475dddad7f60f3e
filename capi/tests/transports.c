// Each transport that needs no hardware, and who may connect.
//
// The arguments are a certificate for 127.0.0.1, its key and its authority, as PEM text.
#include "support.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

// Frees both nodes, and returns what reading a record gave.
static penstock_code cross(penstock_node *producing, const char *url, penstock_node *consuming) {
    penstock_source source = {.node = url, .partition = {.edge = "crossing"}};
    penstock_gate *gate =
        open_source(consuming, PENSTOCK_EDGE_PIPELINED, source, with("dial_once", "1", NULL));
    penstock_writer *writer = open_forward(producing, "crossing");
    OK(write_text(writer, "across"));
    end(writer);
    penstock_bytes record;
    penstock_code code = penstock_gate_read(gate, &record, PATIENCE_MS);
    TRUE(code != PENSTOCK_OK || same(record, bytes_of("across")));
    penstock_gate_free(gate);
    penstock_node_free(consuming);
    penstock_node_free(producing);
    return code;
}

static void each_scheme(void) {
    static const char *const schemes[] = {"tcp://", "unix://", "shm://"};
    for (size_t i = 0; i < COUNT(schemes); i++) {
        penstock_node *node = start(with("listen", "tcp://127.0.0.1:0", "listen", "unix://u.sock",
                                         "listen", "shm://s.sock", "shm_spin_us", "10", NULL));
        const char *url;
        EQUAL(penstock_node_listening(node, 3, &url), PENSTOCK_END);
        OK(penstock_node_listening(node, i, &url));
        EQUAL(strncmp(url, schemes[i], strlen(schemes[i])), 0);
        OK(cross(node, url, start(NULL)));
    }
}

static void a_socket_that_is_listening_already(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    char number[16];
    EQUAL(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    EQUAL(listen(listener, 1), 0);
    snprintf(number, sizeof number, "%d", listener);
    penstock_node *node = start(with("listener_fd", number, NULL));
    EQUAL(close(listener), 0);
    OK(cross(node, url_of(node), start(NULL)));
}

static void tokens(void) {
    penstock_node *node = start(with("listen", "tcp://127.0.0.1:0", "token", "sesame", NULL));
    OK(cross(node, url_of(node), start(with("token", "sesame", NULL))));
    node = start(with("listen", "tcp://127.0.0.1:0", "token", "sesame", NULL));
    CAUSE(cross(node, url_of(node), start(with("token", "barley", NULL))), PENSTOCK_CHANNEL_FAILED,
          PENSTOCK_CAUSE_WRONG_TOKEN);
}

static void tls(char *pem[3]) {
    penstock_node *node;
    if (penstock_check_feature("tls") != PENSTOCK_OK) {
        FAILS(penstock_node_start(with("tls_key", pem[1], NULL), &node), PENSTOCK_UNSUPPORTED,
              "tls");
        return;
    }
    INVALID(penstock_node_start(with("tls_key", pem[1], NULL), &node), "tls_chain");
    for (int has_certificate = 0; has_certificate <= 1; has_certificate++) {
        const penstock_options *options = with("listen", "tcp://127.0.0.1:0", "tls_chain", pem[0],
                                               "tls_key", pem[1], "tls_authorities", pem[2], NULL);
        node = start(options);
        EQUAL(cross(node, url_of(node), start(has_certificate ? options : NULL)),
              has_certificate ? PENSTOCK_OK : PENSTOCK_CHANNEL_FAILED);
    }
}

int main(int count, char **arguments) {
    EQUAL(count, 4);
    each_scheme();
    a_socket_that_is_listening_already();
    tokens();
    tls(arguments + 1);
    return 0;
}
