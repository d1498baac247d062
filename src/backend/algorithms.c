#include "backend/algorithms.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>

enum { WORDS = sizeof(struct algorithm) / sizeof(uint64_t), MOST_FILE_BYTES = 256 << 20 };

static bool is_aligned(tensor t) {
    return ((uintptr_t)t.data | (size_t)t.stride * dtype_size(t.type)) % MATMUL_ALIGNMENT == 0;
}

/* fp8 is left out, since its sums are too short for the exact check. */
struct matmul_name algorithms_name(const struct backend *backend, const struct matmul *m) {
    struct matmul_name name = {""};
    if (tensor_is_empty(m->c) || matmul_inner(m) == 0 || dtype_is_fp8(m->a.type) ||
        !is_aligned(m->a) || !is_aligned(m->b) || !is_aligned(m->c))
        return name;
    snprintf(name.text, sizeof name.text,
             "%s %s %s %c%c %" PRId64 "x%" PRId64 "x%" PRId64 " strides %" PRId64 " %" PRId64
             " %" PRId64,
             dtype_name(m->c.type), m->accumulate ? "+=" : "=",
             backend->request.precision == PRECISION_TF32 ? "tf32" : dtype_name(m->a.type),
             m->transpose_a ? 'T' : 'N', m->transpose_b ? 'T' : 'N', m->c.rows, m->c.cols,
             matmul_inner(m), m->c.stride, m->a.stride, m->b.stride);
    return name;
}

static bool read_entry(struct algorithm *out, const json_t *entry) {
    for (size_t i = 0; i < WORDS; i++) {
        if (!json_is_integer(json_array_get(entry, i))) return false;
        out->words[i] = (uint64_t)json_integer_value(json_array_get(entry, i));
    }
    return json_array_size(entry) == WORDS;
}

bool algorithms_find(struct algorithm *out, const struct backend *backend,
                     const struct matmul *matmul) {
    if (!backend->algorithms) return false;
    const struct matmul_name name = algorithms_name(backend, matmul);
    return name.text[0] && read_entry(out, json_object_get(backend->algorithms, name.text));
}

json_t *algorithms_entry(const struct algorithm *algorithm) {
    if (!algorithm) return json_null();
    json_t *entry = json_array();
    for (size_t i = 0; i < WORDS; i++)
        json_array_append_new(entry, json_integer((json_int_t)algorithm->words[i]));
    return entry;
}

static bool is_well_formed(json_t *file) {
    const char *card, *name;
    json_t *choices, *entry;
    struct algorithm algorithm;
    json_object_foreach(file, card, choices) {
        if (!json_is_object(choices)) return false;
        json_object_foreach(choices, name, entry) {
            if (!json_is_null(entry) && !read_entry(&algorithm, entry)) return false;
        }
    }
    return json_is_object(file);
}

status algorithms_read(json_t **out, const char *path) {
    const bool exists = path_exists(path);
    *out = exists ? NULL : json_object();
    if (!exists) return OK;
    AUTO(buffer_free) struct buffer text = {0};
    TRY(file_read(&text, path, MOST_FILE_BYTES));
    *out = json_loadb(buffer_text(&text), text.size, 0, NULL);
    if (is_well_formed(*out)) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s is not as `t5mpi tune` writes it.\nDelete it. The run then takes cuBLAS's own "
                "choices, until you tune it again.",
                path);
}
