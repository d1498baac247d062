/* panels.h: packing weights, and matmuls with them; backend/panels.h has the layout.
 *
 * A row of the result is summed in an order of its own, so it depends neither on the other rows nor
 * on the threads. In int8, each block of an input's row is quantized with a scale of its own. */
#pragma once
#include "backend/cpu/vector/block_product.h"

enum {
    GROUP_ROWS = 96,     /* Of the input. They share one read of the weights. */
    PACKED_AT_ONCE = 16, /* Rows of a weight, whose words fill a cache line. */
};

static int64_t block_cols(enum dtype type) {
    return type == DTYPE_INT8_PANELS ? INT8_BLOCK_COLS
                                     : (type == DTYPE_BF16_PANELS ? 2 : 1) * BLOCK_WORDS;
}

static int64_t record_words(enum dtype type) {
    return type == DTYPE_INT8_PANELS ? INT8_RECORD_WORDS : BLOCK_WORDS;
}

/* One block of a packed tensor's columns. */
struct column_block {
    int64_t index, first, count, words;
    int64_t offset; /* Of its first line within a panel, in words. */
};

INLINE struct column_block column_block(tensor panels, int64_t index) {
    const int64_t cols = block_cols(panels.type), first = index * cols;
    struct column_block b = {index, first, .count = min_of(cols, panels.cols - first)};
    const bool is_int8 = panels.type == DTYPE_INT8_PANELS;
    b.words = is_int8                            ? INT8_BLOCK_WORDS
              : panels.type == DTYPE_BF16_PANELS ? (b.count + 1) / 2
                                                 : b.count;
    b.offset = index * (is_int8 ? 1 + INT8_BLOCK_WORDS : BLOCK_WORDS) * PANEL_ROWS;
    return b;
}

#define FOR_BLOCKS(b, panels)                                            \
    for (struct column_block b = column_block(panels, 0); (b).count > 0; \
         (b) = column_block(panels, (b).index + 1))

/* The first word of a row. */
INLINE float *packed_row(tensor panels, int64_t row) {
    return (float *)panels.data + row / PANEL_ROWS * PANEL_ROWS * panels.stride + row % PANEL_ROWS;
}

/* ---- Records: a block of one row, as words ---- */

/* The largest size is found among integers, where NaN is the largest and so reaches the scale. */
INLINE void quantize(float *record, struct span x) {
    enum { VECTORS = INT8_BLOCK_COLS / LANES };
    vec values[VECTORS];
    vec_bool most = {0}, sum = {0};
    for (int64_t v = 0; v < VECTORS; v++) {
        values[v] = v * LANES < x.count ? load(x, v * LANES) : splat(0);
        most = larger_integers(most, (vec_bool)values[v] & INT32_MAX);
    }
    const int32_t bits = largest_integer(most);
    float largest;
    memcpy(&largest, &bits, sizeof largest);
    const bool has_steps = largest > 0x1p-100f && largest < INFINITY;
    const vec steps = splat(127 / largest), rounder = splat(0x1.8p23f);
    if (!has_steps) memset(record, 0, INT8_BLOCK_COLS);
    for (int64_t v = 0; has_steps && v < VECTORS; v++) {
        const vec_bool whole =
            (vec_bool)multiply_add(values[v], steps, rounder) - (vec_bool)rounder;
        store_int8((int8_t *)record + v * LANES, whole);
        sum += whole;
    }
    const int32_t correction = -128 * sum_integers(sum);
    record[RECORD_SCALE] = largest / 127;
    memcpy(record + RECORD_CORRECTION, &correction, sizeof correction);
}

static void make_record(float *record, enum dtype type, struct span x) {
    if (type == DTYPE_INT8_PANELS && x.count == INT8_BLOCK_COLS && x.is_bf16)
        quantize(record, (struct span){x.data, INT8_BLOCK_COLS, true}); /* Constants unroll it. */
    else if (type == DTYPE_INT8_PANELS)
        quantize(record, x);
    else if (x.is_bf16 == (type == DTYPE_BF16_PANELS) && x.count % 2 == 0)
        memcpy(record, x.data, (size_t)x.count * (x.is_bf16 ? 2 : 4));
    else
        scale_span((struct span){record, round_up(x.count, LANES), type == DTYPE_BF16_PANELS}, 1,
                   x);
}

/* ---- Packing, and reading rows back ---- */

struct packing {
    tensor panels, rows;
    int64_t first_row;
};

INLINE void spread_words(float *line, const float (*records)[BLOCK_WORDS], int64_t rows,
                         int64_t words, uint32_t offsets) {
    for (int64_t k = 0; k < words; k++, line += PANEL_ROWS)
        for (int64_t r = 0; r < rows; r++) {
            uint32_t word;
            memcpy(&word, &records[r][k], sizeof word);
            word ^= offsets;
            memcpy(line + r, &word, sizeof word);
        }
}

static void pack_panels(const void *context, struct part part) {
    const struct packing *p = context;
    const bool is_int8 = p->panels.type == DTYPE_INT8_PANELS;
    const int64_t start = p->first_row / PANEL_ROWS * PANEL_ROWS;
    const int64_t end = min_of(p->first_row + p->rows.rows, start + part.end * PANEL_ROWS);
    _Alignas(64) float records[PACKED_AT_ONCE][BLOCK_WORDS];
    int64_t count;
    for (int64_t row = max_of(p->first_row, start + part.first * PANEL_ROWS); row < end;
         row += count) {
        count = min_of(PACKED_AT_ONCE - row % PACKED_AT_ONCE, end - row);
        FOR_BLOCKS(b, p->panels) {
            float *line = packed_row(p->panels, row) + b.offset;
            for (int64_t r = 0; r < count; r++) {
                make_record(records[r], p->panels.type,
                            span_in(p->rows, row + r - p->first_row, b.first, b.count));
                if (is_int8) line[r] = records[r][RECORD_SCALE];
            }
            line += is_int8 * PANEL_ROWS;
            const float(*made)[BLOCK_WORDS] = (const float(*)[BLOCK_WORDS])records;
            if (count == PACKED_AT_ONCE)
                spread_words(line, made, PACKED_AT_ONCE, b.words, is_int8 ? 0x80808080 : 0);
            else
                spread_words(line, made, count, b.words, is_int8 ? 0x80808080 : 0);
        }
    }
}

static void pack_weights(struct backend *backend, tensor panels, int64_t first_row, tensor rows) {
    const struct packing packing = {panels, rows, first_row};
    cpu_split(backend, divide_up(first_row % PANEL_ROWS + rows.rows, PANEL_ROWS),
              PANEL_ROWS * rows.cols, pack_panels, &packing);
}

static void unpack_row(tensor to, int64_t to_row, tensor panels, int64_t row) {
    const bool is_int8 = panels.type == DTYPE_INT8_PANELS;
    FOR_BLOCKS(b, panels) {
        const float *line = packed_row(panels, row) + b.offset;
        float values[BLOCK_WORDS];
        uint8_t bytes[INT8_BLOCK_COLS];
        for (int64_t k = 0; k < b.words; k++)
            memcpy(is_int8 ? (void *)(bytes + 4 * k) : values + k,
                   line + (is_int8 + k) * PANEL_ROWS, sizeof *line);
        for (int64_t i = 0; is_int8 && i < b.count; i++)
            values[i] = *line * (float)(bytes[i] - 128);
        scale_span(span_in(to, to_row, b.first, b.count), 1,
                   (struct span){values, b.count, panels.type == DTYPE_BF16_PANELS});
    }
}

/* ---- Matmuls ---- */

static void multiply_fp32_block(const struct block_product *p) { multiply_block(p, false); }

/* One thread's records of a group of rows, block by block, after a line that names the group. */
static int64_t records_floats(int64_t inner) {
    return 16 + GROUP_ROWS * round_up(inner, BLOCK_WORDS);
}

static int64_t panels_scratch(const struct backend *backend, int64_t inner) {
    return inner ? backend->request.threads * records_floats(inner) : 0;
}

struct panel_job {
    struct matmul op;
    block_kernel *kernel;
    float *scratch;
    int64_t groups, group_rows, panels;
};

static int32_t *group_held_by(const struct panel_job *job, int thread) {
    return (int32_t *)job->scratch + thread * records_floats(job->op.b.cols);
}

static struct panel_job begin_panel_job(struct backend *backend, const struct matmul *p) {
    const struct cpu *cpu = backend->state;
    REQUIRE(p->transpose_b && !p->transpose_a);
    struct panel_job job = {*p, multiply_fp32_block,
                            cpu_scratch(backend, panels_scratch(backend, p->b.cols)),
                            .panels = divide_up(p->b.rows, PANEL_ROWS)};
    if (p->b.type != DTYPE_F32_PANELS) job.kernel = cpu->narrow_kernel;
    job.groups = divide_up(p->a.rows, GROUP_ROWS);
    job.group_rows = round_up(divide_up(p->a.rows, job.groups), 12); /* Whole tiles. */
    job.groups = divide_up(p->a.rows, job.group_rows);
    for (int thread = 0; thread < backend->request.threads; thread++)
        *group_held_by(&job, thread) = -1;
    return job;
}

static struct range rows_of_group(const struct panel_job *job, int64_t group) {
    const int64_t first = group * job->group_rows;
    return (struct range){first, min_of(job->group_rows, job->op.a.rows - first)};
}

/* Threads that share a group each make its records, which is quicker than waiting for another. */
static const float *records_of(const struct panel_job *job, int64_t group, int thread) {
    const tensor b = job->op.b;
    const struct range rows = rows_of_group(job, group);
    int32_t *held = group_held_by(job, thread);
    float *records = (float *)held + 16;
    for (int64_t r = 0; *held != group && r < rows.count; r++) FOR_BLOCKS(block, b) {
            make_record(records + (block.index * rows.count + r) * record_words(b.type), b.type,
                        span_in(job->op.a, rows.first + r, block.first, block.count));
        }
    *held = (int32_t)group;
    return records;
}

/* Writes a group's products with one panel, without alpha, as rows of PANEL_ROWS. */
static void sum_panel(float *sums, const struct panel_job *job, int64_t group, int64_t panel,
                      int thread) {
    const tensor b = job->op.b;
    const float *records = records_of(job, group, thread),
                *words = packed_row(b, panel * PANEL_ROWS);
    struct block_product product = {sums, .rows = rows_of_group(job, group).count};
    const int64_t step = column_block(b, 1).offset,
                  left = (job->panels - panel) * PANEL_ROWS * b.stride;
    FOR_BLOCKS(block, b) {
        product.records = records + block.index * product.rows * record_words(b.type);
        product.block = words + block.offset;
        product.ahead = product.block + (block.offset + 2 * step <= left ? step : 0);
        product.words = block.words;
        product.accumulate = block.index > 0;
        job->kernel(&product);
    }
}

INLINE void store_panel(tensor c, const float *sums, float alpha, bool is_bf16) {
    for (int64_t r = 0; r < c.rows; r++, sums += PANEL_ROWS) {
        const struct span to = {row_of(c, r).data, PANEL_ROWS, is_bf16};
        UNROLL FOR_VECTORS(i, PANEL_ROWS) store(to, i, alpha * load_floats(sums + i));
    }
}

static void multiply_panels(const void *context, struct part part) {
    const struct panel_job *job = context;
    const float alpha = (float)job->op.alpha;
    _Alignas(64) float sums[GROUP_ROWS * PANEL_ROWS];
    for (int64_t item = part.first; item < part.end; item++) {
        const int64_t group = item / job->panels, panel = item % job->panels;
        const struct range rows = rows_of_group(job, group);
        tensor c = job->op.c;
        c.data = span_in(c, rows.first, panel * PANEL_ROWS, 0).data;
        c.rows = rows.count;
        c.cols = min_of(PANEL_ROWS, c.cols - panel * PANEL_ROWS);
        sum_panel(sums, job, group, panel, part.thread);
        const bool is_plain = c.cols == PANEL_ROWS && !job->op.accumulate;
        if (is_plain && c.type == DTYPE_BF16) store_panel(c, sums, alpha, true);
        if (is_plain && c.type == DTYPE_F32) store_panel(c, sums, alpha, false);
        for (int64_t r = 0; !is_plain && r < c.rows; r++) FOR_VECTORS(i, c.cols) {
                const vec before = job->op.accumulate ? load(row_of(c, r), i) : splat(0);
                store(row_of(c, r), i, before + alpha * load_floats(sums + r * PANEL_ROWS + i));
            }
    }
}

/* Every side is at least 1. */
static void multiply_packed(struct backend *backend, const struct matmul *p) {
    const struct panel_job job = begin_panel_job(backend, p);
    cpu_split_guided(backend, job.groups * job.panels, PANEL_ROWS * p->b.stride, multiply_panels,
                     &job);
}
