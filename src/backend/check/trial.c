/* trial.c: the tensors of a case, and their seeded contents. */
#include "backend/check/trial.h"

#include "base/arena.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = ARENA_ALIGNMENT, SEED = 0x7e57 };

/* Signalling NaNs: reading one spoils the result, and even adding zero to one changes its bits. */
static void fill_with_guards(char *memory, size_t bytes, enum dtype type) {
    static const uint8_t guard8 = 0xff;
    static const uint16_t guard16 = 0x7fa5;
    static const uint32_t guard32 = 0x7fa5a5a5;
    static const uint64_t guard64 = 0x7ff5a5a5a5a5a5a5;
    const size_t size = dtype_size(type);
    const void *guard = size == 1   ? (const void *)&guard8
                        : size == 2 ? (const void *)&guard16
                        : size == 4 ? (const void *)&guard32
                                    : &guard64;
    for (size_t at = 0; at < bytes; at += size) memcpy(memory + at, guard, size);
}

static uint64_t next_key(struct trial *t) { return random_bits(SEED, t->draws++); }

int32_t trial_draw(struct trial *t, int64_t limit) {
    return (int32_t)(next_key(t) % (uint64_t)limit);
}

static tensor new_operand(struct trial *t, enum dtype type, int64_t rows, int64_t cols,
                          bool dense) {
    enum layout layout = t->shape->layout;
    if (layout == MIXED) layout = (enum layout)trial_draw(t, MIXED);
    tensor x = tensor_of(NULL, t->is_oracle && type != DTYPE_I32 ? DTYPE_F64 : type, rows, cols);
    if (!dense && layout != ALIGNED) x.stride = round_up(cols, 8) + (layout == STRIDED ? 8 : 3);
    const size_t size = dtype_size(x.type), start = GUARD_BYTES + (layout == UNALIGNED ? size : 0);

    t->operands = memory_reserve(t->operands, &t->capacity, t->count + 1, sizeof *t->operands);
    struct operand *o = &t->operands[t->count++];
    *o = (struct operand){.name = "an input", .type = type, .device = x, .host = x};
    o->bytes = start + (size_t)(rows * x.stride) * size + GUARD_BYTES;
    o->host_memory = memory_new(o->bytes, 1);
    o->host.data = o->host_memory + start;
    fill_with_guards(o->host_memory, o->bytes, x.type);

    void *memory = NULL;
    if (t->failure.code == STATUS_OK)
        t->failure = backend_allocate(t->backend, &memory, o->bytes, false, "the check of its ops");
    o->device_memory = memory;
    /* After a failure no op runs, and the address only has to tell the tensors apart. */
    o->device.data = (memory ? o->device_memory : o->host_memory) + start;
    return o->device;
}

tensor trial_view(struct trial *t, enum dtype type, int64_t rows, int64_t cols) {
    return new_operand(t, type, rows, cols, false);
}

tensor trial_dense(struct trial *t, enum dtype type, int64_t rows, int64_t cols) {
    return new_operand(t, type, rows, cols, true);
}

static struct operand *operand_of(struct trial *t, tensor x) {
    size_t end = t->count;
    while (end > t->uploaded && t->operands[end - 1].device.data != x.data) end--;
    REQUIRE(end > t->uploaded);
    return &t->operands[end - 1];
}

static void set_rounded(const struct operand *o, int64_t row, int64_t col, double value) {
    tensor_set(o->host, row, col, trial_round(value, o->type));
}

double trial_round(double value, enum dtype type) {
    union {
        double f64;
        float f32;
        uint16_t narrow;
        int32_t i32;
    } element;
    const tensor one = tensor_of(&element, type, 1, 1);
    tensor_set(one, 0, 0, value);
    return tensor_get(one, 0, 0);
}

void trial_set(struct trial *t, tensor x, int64_t row, int64_t col, double value) {
    REQUIRE(row < x.rows && col < x.cols);
    set_rounded(operand_of(t, x), row, col, value);
}

tensor trial_fill(struct trial *t, tensor x, double middle, double spread) {
    const struct operand *o = operand_of(t, x);
    const uint64_t key = next_key(t);
    for (int64_t row = 0; row < x.rows; row++)
        for (int64_t col = 0; col < x.cols; col++) {
            const double uniform = random_uniform(key, (uint64_t)(row * x.cols + col));
            set_rounded(o, row, col, middle + spread * (2 * uniform - 1));
        }
    return x;
}

tensor trial_output(struct trial *t, const char *name, enum accuracy accuracy, tensor x) {
    struct operand *o = operand_of(t, x);
    o->name = name;
    o->accuracy = accuracy;
    return x;
}

tensor trial_repeat(struct trial *t, const char *name, tensor x) {
    const size_t original = (size_t)(operand_of(t, x) - t->operands);
    const tensor twin = new_operand(t, t->operands[original].type, x.rows, x.cols, true);
    operand_of(t, twin)->original = original;
    return trial_output(t, name, REPEATED, twin);
}

void trial_added_to(struct trial *t, const char *name, tensor x) {
    const enum dtype type = operand_of(t, x)->type;
    const struct operand *before = operand_of(t, new_operand(t, type, x.rows, x.cols, true));
    tensor_convert(before->host, operand_of(t, x)->host);
    operand_of(t, x)->original = (size_t)(before - t->operands);
    trial_output(t, name, ADDED, x);
}

tensor trial_random(struct trial *t, enum dtype type, int64_t rows, int64_t cols) {
    return trial_fill(t, trial_view(t, type, rows, cols), 0, 1);
}

const int32_t *trial_array(struct trial *t, int32_t **host, int64_t count) {
    const tensor array = trial_dense(t, DTYPE_I32, 1, count);
    *host = operand_of(t, array)->host.data;
    return array.data;
}

const int32_t *trial_integers(struct trial *t, int64_t count, int32_t first, int64_t choices) {
    const tensor array = trial_dense(t, DTYPE_I32, 1, count);
    for (int64_t i = 0; i < count; i++) trial_set(t, array, 0, i, first + trial_draw(t, choices));
    return array.data;
}

const int32_t *trial_distinct(struct trial *t, int64_t count, int64_t choices) {
    const tensor array = trial_dense(t, DTYPE_I32, 1, count);
    const uint64_t key = next_key(t);
    for (int64_t i = 0; i < count; i++)
        trial_set(t, array, 0, i, (double)random_permuted(key, i, choices));
    return array.data;
}

struct dropout trial_dropout(const struct trial *t) {
    return trial_has(t, DROPOUT) ? dropout_at_rate(SEED, 0.25) : (struct dropout){0};
}

int32_t trial_first(const struct trial *t) { return trial_has(t, SPLIT) ? 21 : 0; }

struct mask trial_mask(struct trial *t, int64_t tokens) {
    const int32_t *token_indices =
        trial_has(t, DROPOUT) ? trial_distinct(t, tokens, 1 << 20) : NULL;
    return (struct mask){trial_dropout(t), token_indices, trial_first(t)};
}

bool trial_ready(struct trial *t) {
    if (t->failure.code == STATUS_OK) t->failure = backend_reserve(t->backend, &t->workload);
    if (t->failure.code != STATUS_OK) return false;
    for (; t->uploaded < t->count; t->uploaded++) {
        const struct operand *o = &t->operands[t->uploaded];
        t->backend->ops->upload(t->backend, o->device_memory, o->host_memory, o->bytes);
    }
    return true;
}

void trial_free(struct trial *t) {
    backend_finish(t->backend); /* A failure has been reported by the comparison. */
    for (size_t i = 0; i < t->count; i++) {
        backend_release(t->backend, t->operands[i].device_memory, false);
        free(t->operands[i].host_memory);
    }
    free(t->operands);
}
