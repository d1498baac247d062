/* attention_scores.h: one head's workspace, and the scores of a block of its keys against a panel
 * of its queries. */
#pragma once
#include "backend/attention.h"
#include "backend/cpu/vector/packing.h"

enum {
    PANEL = 64,
    KEY_BLOCK = 64,
    PANEL_STRIDE = PANEL + 16, /* Keeps a column out of just a few sets of the cache. */
};

/* One thread's workspace. */
struct workspace {
    struct matrix k, v, d_k, d_v;           /* [keys, then side keys; head size] */
    struct matrix q, d_out, result;         /* [PANEL, head size]; the result is out or d_q */
    struct matrix q_across, d_out_across;   /* [head size, PANEL] */
    struct matrix scores, d_scores, slopes; /* [KEY_BLOCK, PANEL] */
    float *bias, *d_bias;           /* By query - key + keys, and -infinity at hidden keys. */
    float *side_bias, *d_side_bias; /* By side key - the query's side position + side keys. */
    int64_t floats;
};

/* The most queries or keys of a sequence, its most side keys, and their features. */
struct head_extent {
    int64_t longest, side_keys, head_size;
};

static struct matrix take_matrix(struct workspace *w, float *room, int64_t rows, int64_t cols) {
    const struct matrix taken = {room ? room + w->floats : NULL, whole_lines(cols)};
    w->floats += rows * taken.stride;
    return taken;
}

/* With no memory, this only counts. */
static struct workspace lay_out_workspace(float *room, struct head_extent most) {
    const int64_t keys = round_up(most.longest, TILE_ROWS) + round_up(most.side_keys, TILE_ROWS);
    const int64_t head_size = most.head_size, distances = 2 * most.longest + PANEL;
    struct workspace w = {0};
    w.k = take_matrix(&w, room, keys, head_size);
    w.v = take_matrix(&w, room, keys, head_size);
    w.d_k = take_matrix(&w, room, keys, head_size);
    w.d_v = take_matrix(&w, room, keys, head_size);
    w.q = take_matrix(&w, room, PANEL, head_size);
    w.d_out = take_matrix(&w, room, PANEL, head_size);
    w.result = take_matrix(&w, room, PANEL, head_size);
    w.q_across = take_matrix(&w, room, head_size, PANEL);
    w.d_out_across = take_matrix(&w, room, head_size, PANEL);
    w.scores = take_matrix(&w, room, KEY_BLOCK, PANEL_STRIDE);
    w.d_scores = take_matrix(&w, room, KEY_BLOCK, PANEL_STRIDE);
    w.slopes = take_matrix(&w, room, KEY_BLOCK, PANEL_STRIDE);
    w.bias = take_matrix(&w, room, 1, distances).data;
    w.d_bias = take_matrix(&w, room, 1, distances).data;
    w.side_bias = take_matrix(&w, room, 1, 2 * most.side_keys).data;
    w.d_side_bias = take_matrix(&w, room, 1, 2 * most.side_keys).data;
    return w;
}

enum { OWN_KEYS, SIDE_KEYS, KEY_SETS };

/* One head of one sequence. */
struct head {
    const struct attention *op;
    int64_t index;
    struct range queries, keys, side_keys;
    struct dropout_salts salts;
    tile_product *multiply;
    struct workspace w;
};

struct panel {
    int64_t first, count;        /* Its queries, counted within the sequence. */
    struct range seen[KEY_SETS]; /* The keys that any of the queries sees, in whole tiles. */
    uint32_t codes[PANEL];
};

static tensor part_at(const struct head *h, tensor x, struct range tokens, int64_t head) {
    const int64_t size = h->op->head_size;
    return tensor_cols(tensor_rows(x, tokens.first, tokens.count), head * size, size);
}

static tensor at_keys(const struct head *h, tensor x, struct range keys) {
    return part_at(h, x, keys, h->index / attention_group(h->op));
}

static tensor at_panel(const struct head *h, const struct panel *p, tensor x) {
    return part_at(h, x, (struct range){h->queries.first + p->first, p->count}, h->index);
}

/* Where the side keys begin in the workspace. */
static int64_t side_row(const struct head *h) { return round_up(h->keys.count, TILE_ROWS); }

static float *lse_of(const struct head *h, const struct panel *p) {
    return floats_of(h->op->lse, h->index) + h->queries.first + p->first;
}

INLINE int64_t bias_column(tensor bias, int64_t distance) {
    const int64_t max_distance = bias.cols / 2;
    return max_distance + max_of(-max_distance, min_of(distance, max_distance));
}

static int64_t distance_count(const struct head *h) {
    return h->keys.count + round_up(h->queries.count, LANES);
}

/* Where a key's distances to the queries of a panel begin, in w.bias and w.d_bias. */
INLINE int64_t distances_of(const struct head *h, const struct panel *p, int64_t key) {
    return p->first - key + h->keys.count;
}

/* Whether w.bias is added to the scores of the sequence's own keys. */
static bool has_bias_or_mask(const struct attention *a) {
    return a->bias.rows || attention_reach(a).is_limited;
}

static void load_keys(const struct head *h) {
    pack(h->w.k, at_keys(h, h->op->k, h->keys));
    pack(h->w.v, at_keys(h, h->op->v, h->keys));
    if (h->side_keys.count == 0) return;
    pack(rows_from(h->w.k, side_row(h)), at_keys(h, h->op->side.k, h->side_keys));
    pack(rows_from(h->w.v, side_row(h)), at_keys(h, h->op->side.v, h->side_keys));
}

static float bias_at(const struct head *h, tensor bias, int64_t distance) {
    return bias.rows ? floats_of(bias, h->index)[bias_column(bias, distance)] : 0;
}

static void load_biases(const struct head *h) {
    const struct attention *a = h->op;
    const struct window reach = attention_reach(a);
    for (int64_t i = 0, count = has_bias_or_mask(a) ? distance_count(h) : 0; i < count; i++) {
        const int64_t distance = h->keys.count - i;
        const bool hidden = distance > reach.after || distance < -reach.before;
        h->w.bias[i] = hidden ? -INFINITY : bias_at(h, a->bias, distance);
    }
    for (int64_t i = 0; a->side.bias.rows && i < 2 * h->side_keys.count; i++)
        h->w.side_bias[i] = bias_at(h, a->side.bias, i - h->side_keys.count);
}

/* The matmuls write whole tiles of d_k and d_v, so a tile must not hold a key that is passed by. */
static struct range in_whole_tiles(struct range keys, int64_t all) {
    if (keys.count == 0) return keys;
    const int64_t first = keys.first / TILE_ROWS * TILE_ROWS;
    return (struct range){first, min_of(all, round_up(keys.first + keys.count, TILE_ROWS)) - first};
}

static struct panel load_panel(const struct head *h, int64_t first) {
    const struct attention *a = h->op;
    struct panel p = {.first = first, .count = min_of(PANEL, h->queries.count - first)};
    const struct range queries = {first, p.count};
    p.seen[OWN_KEYS] =
        in_whole_tiles(window_keys(attention_reach(a), queries, h->keys.count), h->keys.count);
    p.seen[SIDE_KEYS].count = h->side_keys.count;
    if (a->dropout.threshold) {
        const uint32_t place = (uint32_t)a->queries.token_indices[h->queries.first + first];
        for (uint32_t i = 0; i < PANEL; i++) p.codes[i] = dropout_code(h->salts.row, place + i);
    }
    pack(h->w.q, at_panel(h, &p, a->q));
    transpose(h->w.q_across, h->w.q, p.count, a->head_size);
    return p;
}

/* A block of keys against a panel, and what its inner loops need. */
struct meeting {
    int64_t first, count, row; /* The first key within its set, and its row in the workspace. */
    const float *bias;         /* At the first key, moving back by one with each key; or NULL. */
    bool has_side_bias;
    uint32_t threshold, codes[KEY_BLOCK];
    float scale;
};

static float dropout_scale(const struct attention *a) {
    return a->dropout.threshold ? (float)a->dropout.scale : 1;
}

static bool bends_scores(const struct attention *a) {
    return attention_scale(a) != 1 || a->cap != 0;
}

/* Scales and caps w.scores, and leaves the derivatives of that in w.slopes. */
static void bend_scores(const struct head *h, const struct meeting *m, const struct panel *p) {
    const float scale = (float)attention_scale(h->op), cap = (float)h->op->cap;
    const float inner = cap != 0 ? scale / cap : scale;
    for (int64_t j = 0; j < m->count; j++) FOR_VECTORS(i, p->count) {
            float *score = line_of(h->w.scores, j) + i;
            const vec x = inner * load_floats(score),
                      bent = cap != 0 ? hyperbolic_tangent(x) : splat(0);
            store_floats(score, cap != 0 ? cap * bent : x);
            store_floats(line_of(h->w.slopes, j) + i, scale * (1 - bent * bent));
        }
}

/* The lanes of a vector of queries that have one side position, and so one bias for a side key. */
struct side_run {
    vec_bool lanes;
    int64_t vector, end; /* The vector's first query and the run's end, within the panel. */
    int64_t distances;   /* Of the meeting's first key, in w.side_bias and w.d_side_bias. */
};

INLINE struct side_run side_run_from(const struct head *h, const struct meeting *m,
                                     const struct panel *p, int64_t query) {
    const struct side_keys *side = &h->op->side;
    const int64_t keys = h->side_keys.count, position = side_position(side, p->first + query, keys);
    const int64_t vector = query / LANES * LANES;
    int64_t end = vector + LANES;
    if (position < keys - 1) end = min_of(end, (position + 1) * side->block_size - p->first);
    return (struct side_run){first_lanes(end - vector) & ~first_lanes(query - vector), vector, end,
                             m->first - position + keys};
}

static void add_side_bias(const struct head *h, const struct meeting *m, const struct panel *p) {
    for (int64_t query = 0; query < p->count;) {
        const struct side_run run = side_run_from(h, m, p, query);
        const float *bias = h->w.side_bias + run.distances;
        for (int64_t j = 0; j < m->count; j++) {
            float *score = line_of(h->w.scores, j) + run.vector;
            store_floats(score, load_floats(score) + keep_where(run.lanes, splat(bias[j])));
        }
        query = run.end;
    }
}

/* Leaves the scores in w.scores, but for the meeting's `bias`. */
static struct meeting meet_keys(const struct head *h, const struct panel *p, int set,
                                int64_t first) {
    const struct attention *a = h->op;
    const bool is_side = set == SIDE_KEYS;
    struct meeting m = {
        .first = first,
        .count = min_of(KEY_BLOCK, p->seen[set].first + p->seen[set].count - first),
        .row = first + (is_side ? side_row(h) : 0),
        .bias = !is_side && has_bias_or_mask(a) ? h->w.bias + distances_of(h, p, first) : NULL,
        .has_side_bias = is_side && a->side.bias.rows,
        .threshold = a->dropout.threshold,
        .scale = dropout_scale(a)};
    if (m.threshold) {
        const uint32_t salt = is_side ? dropout_side_salt(h->salts) : h->salts.column;
        const uint32_t place =
            (uint32_t)first + (uint32_t)(is_side ? a->queries.token_indices[h->queries.first]
                                                 : a->keys.token_indices[h->keys.first]);
        for (uint32_t j = 0; j < KEY_BLOCK; j++) m.codes[j] = dropout_code(salt, place + j);
    }
    h->multiply(h->w.scores, as_is(rows_from(h->w.k, m.row)), h->w.q_across,
                (struct sides){m.count, p->count, a->head_size}, false);
    if (bends_scores(a)) bend_scores(h, &m, p);
    if (m.has_side_bias) add_side_bias(h, &m, p);
    return m;
}

/* Over the blocks of keys that a panel sees. */
#define FOR_KEY_BLOCKS(set, key, p)              \
    for (int set = 0; set < KEY_SETS; set++)     \
        for (int64_t key = (p)->seen[set].first; \
             key < (p)->seen[set].first + (p)->seen[set].count; key += KEY_BLOCK)

INLINE vec biased(const struct meeting *m, int64_t key, int64_t query, vec score) {
    return m->bias ? score + load_floats(m->bias + query - key) : score;
}

/* Dropout without its scale. */
INLINE vec kept(const struct meeting *m, const struct panel *p, int64_t key, int64_t query, vec x) {
    if (!m->threshold) return x;
    return keep_where(dropout_keeps_lanes(p->codes + query, m->codes[key], m->threshold), x);
}
