/* backend.h: a device with its precision, and the way to call its ops. */
#pragma once
#include "backend/ops.h"
#include "base/hardware.h"

struct backend_request {
    enum backend_kind kind;
    enum precision precision; /* Auto is bf16 where the hardware has it, else fp32. */
    int threads;
    int gpu; /* Among those that this process sees. */
};

enum { BACKEND_OP_SLOTS = sizeof(struct backend_ops) / sizeof(void (*)(void)) };

struct op_time {
    const char *name; /* NULL until the op has been timed. */
    double seconds;
};

struct backend {
    struct backend_request request; /* With the precision resolved. */
    enum dtype compute, accum;

    /* Set by the back end's `open`. */
    const struct backend_ops *ops;
    void *state;
    char description[160];  /* The hardware and the code chosen for it, for the log. */
    int32_t token_multiple; /* Micro-batches are padded to this, to keep matmuls' shapes few. */
    int32_t loss_tokens;    /* How many tokens' logits to make at a time. */
    enum dtype packed;      /* The type of weights that no longer change: panels, or `compute`. */

    char card_and_library[128]; /* What a tuned algorithm is valid for; empty but on a GPU. */
    struct json_t *algorithms;  /* Those in use, or NULL; see algorithms.h. */

    void *scratch; /* For use within one op. */
    size_t scratch_bytes;

    struct op_counts *counts;  /* NULL, except in a dry run; see counting.h. */
    struct timeline *timeline; /* NULL, except in one that calculates time; see timeline.h. */
    bool timing;               /* Makes OP wait for each op and add up its time. */
    double op_started;
    struct op_time times[BACKEND_OP_SLOTS];
};

/* Calls an op: OP(backend, zero, x). The counting back end lacks those that it does not count. */
#define OP(backend, name, ...)                                                    \
    (backend_begin_op(backend),                                                   \
     (backend)->ops->name ? (backend)->ops->name(backend, __VA_ARGS__) : (void)0, \
     backend_end_op(backend, offsetof(struct backend_ops, name), #name))
void backend_begin_op(struct backend *backend);
void backend_end_op(struct backend *backend, size_t offset, const char *name);

/* Fails, as bad input, when the device or its precision is not to be had. */
status backend_create(struct backend **out, struct backend_request request);
/* Makes a back end that only tells its sizes, and touches no device or driver. Of its ops it has
 * scratch_bytes and destroy; its fields are the real one's, taking a GPU to have bf16. */
status backend_describe(struct backend **out, struct backend_request request);
/* Accepts NULL. */
void backend_destroy(struct backend *backend);
const char *backend_kind_name(enum backend_kind kind);
const char *precision_name(enum precision precision);

/* Makes the scratch memory large enough for `workload`. */
status backend_reserve(struct backend *backend, const struct workload *workload);
/* Takes device memory, or pinned host memory; `purpose` is for the message. */
status backend_allocate(struct backend *backend, void **out, size_t bytes, bool pinned,
                        const char *purpose);
/* Accepts NULL. */
void backend_release(struct backend *backend, void *memory, bool pinned);
/* Waits for all ops, and returns the first failure since the back end was made. */
status backend_finish(struct backend *backend);
/* Copy a dense tensor from or to host memory of its own type, and wait. */
status backend_write(struct backend *backend, tensor to, const void *host);
status backend_read(struct backend *backend, void *host, tensor from);

/* For backend_create and backend_describe: each checks backend->request, resolves its precision and
 * fills in its part. */
status reference_open(struct backend *backend);
status cpu_open(struct backend *backend);
status cpu_describe(struct backend *backend);
status cuda_open(struct backend *backend);
status cuda_describe(struct backend *backend);
