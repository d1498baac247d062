/* reference.c: the oracle's memory and its op table. */
#include "backend/reference/reference.h"

#include "base/arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LOSS_TOKENS = 16, /* Few, so that even tiny runs make their logits in several chunks. */
    NAN_BYTE = 0xff,  /* Repeated, it is NaN in every floating-point type. */
};

static void destroy(struct backend *backend) { (void)backend; }

static size_t scratch_bytes(const struct backend *backend, const struct workload *workload) {
    (void)backend, (void)workload;
    return 0;
}

/* Fresh memory holds NaN, so that reading what was never written shows. */
static void *allocate(struct backend *backend, size_t bytes, bool pinned) {
    (void)backend, (void)pinned;
    void *memory;
    if (posix_memalign(&memory, ARENA_ALIGNMENT, bytes) != 0) return NULL;
    return memset(memory, NAN_BYTE, bytes);
}

void reference_release(struct backend *backend, void *memory, bool pinned) {
    (void)backend, (void)pinned;
    free(memory);
}

void reference_upload(struct backend *backend, void *to, const void *from, size_t bytes) {
    (void)backend;
    if (bytes) memcpy(to, from, bytes);
}

static status finish(struct backend *backend) {
    (void)backend;
    return OK;
}

void reference_replay(struct backend *backend, struct graph *graph, void (*issue)(void *),
                      void *context) {
    (void)backend, (void)graph;
    issue(context);
}

#define ENTRY(name) .name = reference_##name,
static const struct backend_ops ops = {.destroy = destroy,
                                       .scratch_bytes = scratch_bytes,
                                       .allocate = allocate,
                                       .release = reference_release,
                                       .upload = reference_upload,
                                       .download = reference_upload,
                                       .finish = finish,
                                       FOR_EACH_OP(ENTRY)};

status reference_open(struct backend *backend) {
    enum precision *precision = &backend->request.precision;
    if (*precision == PRECISION_TF32)
        return fail(STATUS_BAD_INPUT, "run.precision = \"tf32\" needs a GPU.\n"
                                      "Set it to \"fp64\", \"fp32\" or \"bf16\".");
    if (*precision == PRECISION_AUTO) *precision = PRECISION_FP32;
    backend->ops = &ops;
    backend->token_multiple = 1;
    backend->loss_tokens = LOSS_TOKENS;
    snprintf(backend->description, sizeof backend->description, "plain C on one CPU thread");
    return OK;
}
