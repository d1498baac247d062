#include "backend/backend.h"

#include "backend/timeline.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/strings.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *name;
    status (*open)(struct backend *), (*describe)(struct backend *);
} kinds[] = {
    [BACKEND_REFERENCE] = {"reference", reference_open, reference_open},
    [BACKEND_CPU] = {"cpu", cpu_open, cpu_describe},
    [BACKEND_CUDA] = {"cuda", cuda_open, cuda_describe},
};

static const struct {
    const char *name;
    enum dtype compute, accum;
} precisions[] = {
    [PRECISION_AUTO] = {.name = "auto"},
    [PRECISION_FP32] = {"fp32", DTYPE_F32, DTYPE_F32},
    [PRECISION_TF32] = {"tf32", DTYPE_F32, DTYPE_F32},
    [PRECISION_BF16] = {"bf16", DTYPE_BF16, DTYPE_F32},
    [PRECISION_FP16] = {"fp16", DTYPE_F16, DTYPE_F32},
    [PRECISION_FP8] = {"fp8", DTYPE_BF16, DTYPE_F32},
    [PRECISION_INT8] = {"int8", DTYPE_BF16, DTYPE_F32},
    [PRECISION_FP64] = {"fp64", DTYPE_F64, DTYPE_F64},
};

const char *backend_kind_name(enum backend_kind kind) { return kinds[kind].name; }

const char *precision_name(enum precision precision) { return precisions[precision].name; }

static status make(struct backend **out, struct backend_request request,
                   status (*open)(struct backend *)) {
    struct backend *backend = memory_new(1, sizeof *backend);
    backend->request = request;
    snprintf(backend->description, sizeof backend->description, "%s", kinds[request.kind].name);
    const status opened =
        request.precision == PRECISION_INT8 && request.kind != BACKEND_CPU
            ? fail(STATUS_BAD_INPUT, "only the cpu back end has run.precision = \"int8\".\n"
                                     "Set run.precision = \"auto\", or run.device = \"cpu\".")
            : open(backend);
    if (opened.code != STATUS_OK) {
        free(backend);
        return opened;
    }
    REQUIRE(backend->request.precision != PRECISION_AUTO);
    backend->compute = precisions[backend->request.precision].compute;
    backend->accum = precisions[backend->request.precision].accum;
    if (!dtype_is_panels(backend->packed)) backend->packed = backend->compute;
    *out = backend;
    return OK;
}

status backend_create(struct backend **out, struct backend_request request) {
    return make(out, request, kinds[request.kind].open);
}

status backend_describe(struct backend **out, struct backend_request request) {
    return make(out, request, kinds[request.kind].describe);
}

void backend_destroy(struct backend *backend) {
    if (!backend) return;
    backend_release(backend, backend->scratch, false);
    backend->ops->destroy(backend);
    json_decref(backend->algorithms);
    free(backend);
}

void backend_begin_op(struct backend *backend) {
    if (!backend->timing) return;
    backend_finish(backend); /* A failure stays, for whoever asks next. */
    backend->op_started = clock_seconds();
}

void backend_end_op(struct backend *backend, size_t offset, const char *name) {
    const size_t slot = offset / sizeof(void (*)(void));
    if (backend->timeline) {
        backend->timeline->spent.ops[slot] += backend->timeline->op_seconds;
        backend->timeline->op_seconds = 0;
    }
    if (!backend->timing) return;
    backend_finish(backend);
    struct op_time *time = &backend->times[slot];
    time->name = name;
    time->seconds += clock_seconds() - backend->op_started;
}

status backend_reserve(struct backend *backend, const struct workload *workload) {
    const size_t bytes = backend->ops->scratch_bytes(backend, workload);
    if (bytes <= backend->scratch_bytes) return OK;
    TRY(backend_finish(backend));
    backend_release(backend, backend->scratch, false);
    backend->scratch = NULL;
    backend->scratch_bytes = 0;
    TRY(backend_allocate(backend, &backend->scratch, bytes, false, "scratch space"));
    backend->scratch_bytes = bytes;
    return OK;
}

status backend_allocate(struct backend *backend, void **out, size_t bytes, bool pinned,
                        const char *purpose) {
    *out = backend->ops->allocate(backend, bytes ? bytes : 1, pinned);
    if (*out) return OK;
    return fail(STATUS_DEVICE,
                "out of %s memory on %s: %s needs %s.\n"
                "Less is free than was planned. Lower grid.memory, or on a GPU raise grid.reserve.",
                pinned ? "pinned host" : "device", backend->description, purpose,
                human_bytes((double)bytes).text);
}

void backend_release(struct backend *backend, void *memory, bool pinned) {
    if (memory) backend->ops->release(backend, memory, pinned);
}

status backend_finish(struct backend *backend) { return backend->ops->finish(backend); }

status backend_write(struct backend *backend, tensor to, const void *host) {
    REQUIRE(tensor_is_dense(to));
    if (!tensor_is_empty(to)) backend->ops->upload(backend, to.data, host, tensor_bytes(to));
    return backend_finish(backend);
}

status backend_read(struct backend *backend, void *host, tensor from) {
    REQUIRE(tensor_is_dense(from));
    if (!tensor_is_empty(from))
        backend->ops->download(backend, host, from.data, tensor_bytes(from));
    return backend_finish(backend);
}
