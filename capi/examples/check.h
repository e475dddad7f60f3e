// How the examples handle errors: they say what happened, and exit.
#ifndef CHECK_H
#define CHECK_H

#include <penstock.h>
#include <stdio.h>
#include <stdlib.h>

// Returns any code that is not an error.
static inline penstock_code check(penstock_code code) {
    if (code < 0) {
        fprintf(stderr, "%s\n", penstock_last_error());
        exit(EXIT_FAILURE);
    }
    return code;
}

static inline void require(int holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "%s\n", otherwise);
        exit(EXIT_FAILURE);
    }
}

#endif
