/* onednn.c: matmuls through oneDNN 2 or 3. Its sgemm is as fast as its fp32 primitives and needs
 * no preparation for a new shape. bf16 has only primitives, which oneDNN itself caches by shape. */
#include "backend/cpu/cpu.h"

#include "base/memory.h"
#include "base/strings.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <stdlib.h>

struct onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
};

static status failure_of(dnnl_status_t code) {
    if (code == dnnl_success) return OK;
    if (code == dnnl_out_of_memory)
        return fail(STATUS_DEVICE, "oneDNN ran out of memory.\n"
                                   "Lower grid.memory, or use more nodes.");
    return fail(STATUS_DEVICE, "oneDNN failed with status %d; ONEDNN_VERBOSE=1 shows where", code);
}

static void keep_failure(struct backend *backend, dnnl_status_t code) {
    struct cpu *cpu = backend->state;
    if (code != dnnl_success && cpu->failure.code == STATUS_OK) cpu->failure = failure_of(code);
}

status onednn_create(struct onednn **out) {
    struct onednn *onednn = memory_new(1, sizeof *onednn);
    dnnl_status_t code = dnnl_engine_create(&onednn->engine, dnnl_cpu, 0);
    if (!code) code = dnnl_stream_create(&onednn->stream, onednn->engine, dnnl_stream_in_order);
    if (code)
        onednn_destroy(onednn);
    else
        *out = onednn;
    return failure_of(code);
}

void onednn_destroy(struct onednn *onednn) {
    if (onednn->stream) dnnl_stream_destroy(onednn->stream);
    if (onednn->engine) dnnl_engine_destroy(onednn->engine);
    free(onednn);
}

/* oneDNN takes as many threads as OpenMP offers the caller. Returns the number offered before. */
static int offer_threads(int threads) {
    const int before = omp_get_max_threads();
    omp_set_num_threads(threads);
    return before;
}

static int64_t stride_of(tensor x) { return x.rows > 1 ? x.stride : x.cols; }

void onednn_multiply_fp32(struct backend *backend, const struct matmul *p) {
    const int before = offer_threads(backend->request.threads);
    keep_failure(backend,
                 dnnl_sgemm(p->transpose_a ? 'T' : 'N', p->transpose_b ? 'T' : 'N', p->c.rows,
                            p->c.cols, p->transpose_a ? p->a.rows : p->a.cols, (float)p->alpha,
                            p->a.data, stride_of(p->a), p->b.data, stride_of(p->b),
                            p->accumulate ? 1 : 0, p->c.data, stride_of(p->c)));
    offer_threads(before);
}

/* ---- The matmul primitive ---- */

enum { A, B, C, ALPHA, MOST_OPERANDS };

/* What one call makes, all of which is destroyed at its end. */
struct cached_matmul {
    float alpha;
    int count; /* Of operands. */
    dnnl_memory_desc_t layouts[MOST_OPERANDS];
    dnnl_exec_arg_t arguments[MOST_OPERANDS];
    dnnl_post_ops_t post_ops;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t choice;
    dnnl_primitive_t primitive;
};

#define TRY_DNNL(call)                           \
    do {                                         \
        const dnnl_status_t code_ = (call);      \
        if (code_ != dnnl_success) return code_; \
    } while (0)

static dnnl_status_t add_operand(struct cached_matmul *m, dnnl_engine_t engine, int role, int axes,
                                 tensor x, bool transposed) {
    const dnnl_dims_t sides = {transposed ? x.cols : x.rows, transposed ? x.rows : x.cols};
    const dnnl_dims_t strides = {transposed ? 1 : stride_of(x), transposed ? stride_of(x) : 1};
    const dnnl_data_type_t type = x.type == DTYPE_BF16 ? dnnl_bf16 : dnnl_f32;
    dnnl_memory_desc_t *layout = &m->layouts[m->count];
    dnnl_exec_arg_t *argument = &m->arguments[m->count++];
    argument->arg = role;
#if DNNL_VERSION_MAJOR >= 3
    TRY_DNNL(dnnl_memory_desc_create_with_strides(layout, axes, sides, type, strides));
    return dnnl_memory_create(&argument->memory, *layout, engine, x.data);
#else
    TRY_DNNL(dnnl_memory_desc_init_by_strides(layout, axes, sides, type, strides));
    return dnnl_memory_create(&argument->memory, layout, engine, x.data);
#endif
}

static dnnl_status_t choose_code(struct cached_matmul *m, dnnl_engine_t engine, bool accumulate) {
#if DNNL_VERSION_MAJOR >= 3
    if (m->alpha != 1) {
        TRY_DNNL(dnnl_primitive_attr_set_scales_mask(m->attributes, DNNL_ARG_SRC, 0));
        TRY_DNNL(add_operand(m, engine, DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC, 1,
                             tensor_of(&m->alpha, DTYPE_F32, 1, 1), false));
    }
    if (accumulate) TRY_DNNL(dnnl_post_ops_append_sum(m->post_ops, 1, 0, dnnl_data_type_undef));
    TRY_DNNL(dnnl_primitive_attr_set_post_ops(m->attributes, m->post_ops));
    return dnnl_matmul_primitive_desc_create(&m->choice, engine, m->layouts[A], m->layouts[B], NULL,
                                             m->layouts[C], m->attributes);
#else
    dnnl_matmul_desc_t op;
    TRY_DNNL(dnnl_matmul_desc_init(&op, &m->layouts[A], &m->layouts[B], NULL, &m->layouts[C]));
    TRY_DNNL(dnnl_primitive_attr_set_output_scales(m->attributes, 1, 0, &m->alpha));
    if (accumulate) TRY_DNNL(dnnl_post_ops_append_sum(m->post_ops, 1));
    TRY_DNNL(dnnl_primitive_attr_set_post_ops(m->attributes, m->post_ops));
    return dnnl_primitive_desc_create(&m->choice, &op, m->attributes, engine, NULL);
#endif
}

static dnnl_status_t run_matmul(struct cached_matmul *m, const struct onednn *onednn,
                                const struct matmul *p) {
    TRY_DNNL(add_operand(m, onednn->engine, DNNL_ARG_SRC, 2, p->a, p->transpose_a));
    TRY_DNNL(add_operand(m, onednn->engine, DNNL_ARG_WEIGHTS, 2, p->b, p->transpose_b));
    TRY_DNNL(add_operand(m, onednn->engine, DNNL_ARG_DST, 2, p->c, false));
    TRY_DNNL(dnnl_post_ops_create(&m->post_ops));
    TRY_DNNL(dnnl_primitive_attr_create(&m->attributes));
    TRY_DNNL(choose_code(m, onednn->engine, p->accumulate));
    const char *name;
    TRY_DNNL(dnnl_primitive_desc_query(m->choice, dnnl_query_impl_info_str, 0, (void *)&name));
    if (string_starts_with(name, "ref")) return dnnl_unimplemented; /* Plain loops. */
    TRY_DNNL(dnnl_primitive_create(&m->primitive, m->choice));
    TRY_DNNL(dnnl_primitive_execute(m->primitive, onednn->stream, m->count, m->arguments));
    return dnnl_stream_wait(onednn->stream);
}

static void destroy_matmul(struct cached_matmul *m) {
    if (m->primitive) dnnl_primitive_destroy(m->primitive);
    if (m->choice) dnnl_primitive_desc_destroy(m->choice);
    if (m->attributes) dnnl_primitive_attr_destroy(m->attributes);
    if (m->post_ops) dnnl_post_ops_destroy(m->post_ops);
    for (int i = 0; i < m->count; i++) {
        if (m->arguments[i].memory) dnnl_memory_destroy(m->arguments[i].memory);
#if DNNL_VERSION_MAJOR >= 3
        if (m->layouts[i]) dnnl_memory_desc_destroy(m->layouts[i]);
#endif
    }
}

bool onednn_multiply_bf16(struct backend *backend, const struct matmul *p) {
    const struct cpu *cpu = backend->state;
    const int before = offer_threads(backend->request.threads);
    struct cached_matmul matmul = {.alpha = (float)p->alpha};
    const dnnl_status_t code = run_matmul(&matmul, cpu->onednn, p);
    destroy_matmul(&matmul);
    offer_threads(before);
    if (code == dnnl_unimplemented) return false;
    keep_failure(backend, code);
    return true;
}
