/* check_ops.c: compares the cuda back end's ops with the reference's, under the emulator.
 *
 *     emulated-check fp32|tf32|bf16|fp16|fp8 [OP|all] [quick] */
#include "backend/check.h"

#include <stdio.h>
#include <string.h>

static void print_result(void *context, const struct check_result *result) {
    (void)context;
    printf("%-24s %4d cases, worst at %.3f of its tolerance: %s\n", result->op, result->cases,
           result->error, result->worst_case);
    fflush(stdout);
}

static status check(enum precision precision, enum check_depth depth, const char *only) {
    struct backend *backend;
    const struct backend_request request = {BACKEND_CUDA, precision, .threads = 1};
    TRY(backend_create(&backend, request));
    const status checked = check_ops(backend, depth, only, print_result, NULL);
    backend_destroy(backend);
    return checked;
}

int main(int argc, char **argv) {
    const char *only = argc > 2 && strcmp(argv[2], "all") != 0 ? argv[2] : NULL;
    for (enum precision precision = 0; argc > 1 && precision <= PRECISION_FP8; precision++) {
        if (strcmp(argv[1], precision_name(precision)) != 0) continue;
        const status checked = check(precision, argc > 3 ? CHECK_QUICK : CHECK_FULL, only);
        if (checked.code != STATUS_OK) fprintf(stderr, "%s\n", checked.message);
        return checked.code != STATUS_OK;
    }
    fprintf(stderr, "usage: %s fp32|tf32|bf16|fp16|fp8 [OP|all] [quick]\n", argv[0]);
    return 2;
}
