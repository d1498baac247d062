/* attention_portable.cu: FlashAttention in fp32 arithmetic, for any card, head size, stride,
 * maximum distance and option.
 *
 * A block owns 64 tokens and 64 features of their results; a larger head takes several blocks,
 * each of which works out the scores for itself. All matmuls pass through two tiles of 64 x 64
 * floats, so that two blocks fit a T4's multiprocessor, and each thread computes 4 x 4 of one. */
#include "backend/cuda/attention_keys.cuh"

namespace {

constexpr int TILE = 64, SHARE = 4, SIDE = TILE / SHARE, THREADS = SIDE * SIDE;
constexpr size_t SHARED_BYTES = 2 * TILE * TILE * sizeof(float);
static_assert(TILE >= bias_parts::LEAST_BLOCK_QUERIES);

/* ---- Tiles and their matmuls ---- */

/* A thread's share of a tile: patch[i][j] lies at own_row(i), and own_column(j) among scores or
 * own_feature(j) among results. */
using patch = float[SHARE][SHARE];
#define EACH_OWN(i) UNROLL for (int i = 0; i < SHARE; i++)

DEVICE int own_row(int i) { return (int)(threadIdx.x / SIDE) + SIDE * i; }
DEVICE int own_column(int j) { return (int)(threadIdx.x % SIDE) + SIDE * j; }
DEVICE int own_feature(int j) { return (int)(threadIdx.x % SIDE) * SHARE + j; }

struct alignas(16) four_floats {
    float at[4];
};

/* Groups of four columns are permuted by the row, so that lanes which read the same group of
 * neighbouring rows use different banks. */
struct float_tile {
    float *data;

    DEVICE float &at(int row, int column) const {
        return data[row * TILE + (column ^ (row & 7) * 4)];
    }
    DEVICE four_floats four(int row, int column) const {
        return reinterpret_cast<const four_floats &>(at(row, column));
    }
    /* Takes the first tokens' features from `first_feature` on, and zeros where there are none. */
    template <class T>
    DEVICE void fill(token_rows<const T> tokens, int first_feature, int head_size) const {
        constexpr int STEP = THREADS / TILE;
        const int column = (int)(threadIdx.x % TILE), first = (int)(threadIdx.x / TILE);
        const int wanted = first_feature + column < head_size ? tokens.count - first : 0;
        const T *source = tokens.row(first) + first_feature + column;
        UNROLL for (int row = 0; row < TILE; row += STEP, source += STEP * tokens.stride)
            at(first + row, column) = row < wanted ? load(source) : 0;
    }
};

DEVICE float_tile left_tile() { return {reinterpret_cast<float *>(shared_memory())}; }
DEVICE float_tile right_tile() { return {left_tile().data + TILE * TILE}; }

/* Other threads see it after a barrier. */
DEVICE void put_in_left_tile(const patch &values) {
    __syncthreads();
    EACH_OWN(i) EACH_OWN(j) left_tile().at(own_row(i), own_column(j)) = values[i][j];
}

/* dots = the first 64 of `rows` times the first 64 of `columns`, transposed. */
template <class T>
DEVICE void take_dots(patch &dots, token_rows<const T> rows, token_rows<const T> columns,
                      int head_size) {
    EACH_OWN(i) EACH_OWN(j) dots[i][j] = 0;
    for (int first = 0; first < head_size; first += TILE) {
        __syncthreads();
        left_tile().fill(rows, first, head_size);
        right_tile().fill(columns, first, head_size);
        __syncthreads();
        NO_UNROLL for (int f = 0; f < min(TILE, head_size - first); f += 4) {
            four_floats left[SHARE];
            EACH_OWN(i) left[i] = left_tile().four(own_row(i), f);
            EACH_OWN(j) {
                const four_floats right = right_tile().four(own_column(j), f);
                EACH_OWN(n) EACH_OWN(i) dots[i][j] += left[i].at[n] * right.at[n];
            }
        }
    }
}

/* The tokens and features whose results this block owns. */
struct owned_results {
    int block, first_token, first_feature, head_size;

    DEVICE explicit owned_results(int features) : head_size(features) {
        const int slices = (head_size + TILE - 1) / TILE;
        block = (int)blockIdx.x / slices;
        first_token = block * TILE;
        first_feature = (int)blockIdx.x % slices * TILE;
    }
    DEVICE int token(int i) const { return first_token + own_row(i); }
    /* One of the blocks that share tokens also writes what belongs to no feature. */
    DEVICE bool leads() const { return first_feature == 0; }

    /* sums += weights times the first 64 of `columns`. */
    template <class T>
    DEVICE void add_weighted(patch &sums, const patch &weights, token_rows<const T> columns) const {
        put_in_left_tile(weights);
        right_tile().fill(columns, first_feature, head_size);
        __syncthreads();
        NO_UNROLL for (int column = 0; column < min(TILE, columns.count); column += 4) {
            four_floats left[SHARE];
            EACH_OWN(i) left[i] = left_tile().four(own_row(i), column);
            EACH_OWN(n) {
                const four_floats right = right_tile().four(column + n, own_feature(0));
                EACH_OWN(i) EACH_OWN(j) sums[i][j] += left[i].at[n] * right.at[j];
            }
        }
    }

    template <class T> DEVICE void write(token_rows<T> results, const patch &sums) const {
        EACH_OWN(i) EACH_OWN(j) {
            const int feature = first_feature + own_feature(j);
            if (token(i) < results.count && feature < head_size)
                store(results.row(token(i)) + feature, sums[i][j]);
        }
    }
};

/* ---- The arithmetic of one query and one key ---- */

DEVICE void scale_and_cap(const attention_job &job, patch &dots) {
    EACH_OWN(i) EACH_OWN(j) dots[i][j] *= job.scale;
    if (job.cap == 0) return;
    EACH_OWN(i) EACH_OWN(j) dots[i][j] = job.cap * tanhf(dots[i][j] * job.inverse_cap);
}

DEVICE float score_of(const head_keys &keys, float capped, int query, int position, int key) {
    if (keys.seen_by_queries().hides(query, key)) return -INFINITY;
    return capped + keys.bias(key - position);
}

DEVICE float mask_of(const attention_job &job, uint32_t query_code, uint32_t key_code) {
    return dropout_keeps(job.dropout.threshold, query_code, key_code) ? job.keep_scale : 0;
}

/* Gives every key of a query past the sequence's end a weight of zero. */
DEVICE query_note note_of_no_query() { return {INFINITY, 0, 0}; }

struct pair_gradient {
    float weight;  /* dropout(P) */
    float d_score; /* dS */

    DEVICE pair_gradient(float score, float d_weight, float mask, const query_note &note) {
        const float probability = expf(score - note.lse);
        weight = probability * mask;
        d_score = probability * (d_weight * mask - note.delta);
    }
};

/* ---- Forward ---- */

template <class T>
__global__ void __launch_bounds__(THREADS, 2) portable_attention_forward(attention_job job) {
    const attention_block block(job, job.head_size, job.dropout.threshold != 0);
    const owned_results own(job.head_size);
    if (own.first_token >= block.queries.count) return;
    const auto q = block.of_queries<const T>(job.q).from(own.first_token);

    /* A query's highest score so far, and this thread's share of the sum of exp(score - that). */
    float highest[SHARE], sum[SHARE] = {};
    EACH_OWN(i) highest[i] = NO_SCORE;
    patch out = {};
    NO_UNROLL for (int set = 0; set < job.set_count; set++) {
        const head_keys keys(job, block, set);
        const band seen = keys.seen_by_queries();
        for (int first = seen.first(own.first_token); first < seen.end(own.first_token, TILE);
             first += TILE) {
            patch weights;
            take_dots(weights, q, keys.rows_of<const T>(keys.set.k).from(first), job.head_size);
            scale_and_cap(job, weights);
            EACH_OWN(i) {
                const int position = keys.position(own.token(i));
                float scores[SHARE], higher = highest[i];
                EACH_OWN(j) {
                    const int key = first + own_column(j);
                    scores[j] = score_of(keys, weights[i][j], own.token(i), position, key);
                    higher = fmaxf(higher, scores[j]);
                }
                higher = max_over_lanes<SIDE>(higher);
                const float rescale = expf(highest[i] - higher);
                highest[i] = higher;
                sum[i] *= rescale;
                EACH_OWN(j) {
                    const float power = expf(scores[j] - higher);
                    out[i][j] *= rescale;
                    sum[i] += power;
                    weights[i][j] = power * mask_of(job, block.queries.code(own.token(i)),
                                                    keys.code(first + own_column(j)));
                }
            }
            own.add_weighted(out, weights, keys.rows_of<const T>(keys.set.v).from(first));
        }
    }

    EACH_OWN(i) {
        const float total = sum_over_lanes<SIDE>(sum[i]);
        const bool saw_keys = total != 0;
        EACH_OWN(j) out[i][j] /= saw_keys ? total : 1;
        if (own.leads() && own_column(0) == 0 && own.token(i) < block.queries.count)
            block.lse(job)[own.token(i)] = saw_keys ? highest[i] + logf(total) : 0;
    }
    own.write(block.of_queries<T>(job.out), out);
}

/* ---- Backward: d_q and d_bias ---- */

/* Sums dS along its diagonals into the block's part of d_bias. A thread takes one diagonal of each
 * tile; it keeps what lies at the two ends of the bias, which many diagonals share, until last. */
struct diagonal_sums {
    float *part;
    int max_distance;
    float before = 0, after = 0;

    DEVICE void clear() const {
        for (int i = thread_index(); i <= 2 * max_distance; i += THREADS) part[i] = 0;
    }
    /* Among side keys a diagonal is a staircase, with a step for each block of queries. */
    DEVICE void add_left_tile(const head_keys &keys, int first_query, int first_key) {
        const int diagonal = thread_index() - (TILE - 1), origin = keys.position(first_query);
        if (diagonal >= TILE) return;
        float sum = 0;
        NO_UNROLL for (int row = max(0, -diagonal); row < TILE; row++) {
            const int column = diagonal + keys.position(first_query + row) - origin;
            if (column >= TILE) break;
            if (column >= 0) sum += left_tile().at(row, column);
        }
        const int distance = first_key - origin + diagonal;
        if (distance <= -max_distance)
            before += sum;
        else if (distance >= max_distance)
            after += sum;
        else
            part[max_distance + distance] += sum;
    }
    DEVICE void finish() const {
        const float ends[] = {sum_over_lanes<WARP>(before), sum_over_lanes<WARP>(after)};
        for (int warp = 0; warp < 2 * TILE / 32; warp++) {
            __syncthreads();
            if (thread_index() != 32 * warp) continue;
            part[0] += ends[0];
            part[2 * max_distance] += ends[1];
        }
    }
};

/* All the threads that share a query must ask for its note together. */
template <class T>
DEVICE query_note make_note(const attention_job &job, const attention_block &block, int query) {
    const bool exists = query < block.queries.count;
    const auto out = block.of_queries<const T>(job.out);
    const auto d_out = block.of_queries<const T>(job.d_out);
    float delta = 0;
    for (int f = own_column(0); exists && f < job.head_size; f += SIDE)
        delta += load(out.row(query) + f) * load(d_out.row(query) + f);
    delta = sum_over_lanes<SIDE>(delta);
    if (!exists) return note_of_no_query();
    return {block.lse(job)[query], delta, block.queries.code(query)};
}

template <class T>
__global__ void __launch_bounds__(THREADS, 2)
    portable_attention_queries_backward(attention_job job) {
    const attention_block block(job, job.head_size, job.dropout.threshold != 0);
    const owned_results own(job.head_size);
    if (own.first_token >= block.queries.count) return;
    const auto q = block.of_queries<const T>(job.q).from(own.first_token);
    const auto d_out = block.of_queries<const T>(job.d_out).from(own.first_token);

    query_note notes[SHARE];
    EACH_OWN(i) {
        notes[i] = make_note<T>(job, block, own.token(i));
        if (own.leads() && own_column(0) == 0 && own.token(i) < block.queries.count)
            block.notes(job)[own.token(i)] = notes[i];
    }

    patch d_q = {};
    NO_UNROLL for (int set = 0; set < job.set_count; set++) {
        const head_keys keys(job, block, set);
        const band seen = keys.seen_by_queries();
        const bool sums_bias = own.leads() && keys.has_bias();
        diagonal_sums d_bias{sums_bias ? keys.bias_part(own.block) : nullptr, job.max_distance};
        if (sums_bias) d_bias.clear();
        for (int first = seen.first(own.first_token); first < seen.end(own.first_token, TILE);
             first += TILE) {
            const auto k = keys.rows_of<const T>(keys.set.k).from(first);
            patch capped, d_scores;
            take_dots(capped, q, k, job.head_size);
            scale_and_cap(job, capped);
            take_dots(d_scores, d_out, keys.rows_of<const T>(keys.set.v).from(first),
                      job.head_size);
            EACH_OWN(i) {
                const int position = keys.position(own.token(i));
                EACH_OWN(j) {
                    const int key = first + own_column(j);
                    const float score = score_of(keys, capped[i][j], own.token(i), position, key);
                    const float mask = mask_of(job, notes[i].code, keys.code(key));
                    d_scores[i][j] = pair_gradient(score, d_scores[i][j], mask, notes[i]).d_score;
                }
            }
            if (sums_bias) {
                put_in_left_tile(d_scores);
                __syncthreads();
                d_bias.add_left_tile(keys, own.first_token, first);
            }
            EACH_OWN(i) EACH_OWN(j) d_scores[i][j] *= job.scale * cap_slope(job, capped[i][j]);
            own.add_weighted(d_q, d_scores, k);
        }
        if (sums_bias) d_bias.finish();
    }
    own.write(block.of_queries<T>(job.d_q), d_q);
}

/* ---- Backward: d_k and d_v of the key head blockIdx.y, from all the heads that share it ---- */

template <class T>
__global__ void __launch_bounds__(THREADS, 2) portable_attention_keys_backward(attention_job job) {
    const int first_head = (int)blockIdx.y * job.group;
    const attention_block group(job, job.head_size, false, first_head);
    const head_keys owned(job, group, job.owned_set);
    const owned_results own(job.head_size);
    if (own.first_token >= owned.count) return;
    const band seeing = owned.seeing_queries();

    patch d_k = {}, d_v = {};
    for (int first = seeing.first(own.first_token); first < seeing.end(own.first_token, TILE);
         first += TILE) {
        /* As the outer loop, this would keep each head's addresses in registers, and spill more. */
        NO_UNROLL for (int head = first_head; head < first_head + job.group; head++) {
            const attention_block block(job, job.head_size, job.dropout.threshold != 0, head);
            const head_keys keys(job, block, job.owned_set);
            const auto k = keys.rows_of<const T>(keys.set.k).from(own.first_token);
            const auto v = keys.rows_of<const T>(keys.set.v).from(own.first_token);
            const auto q = block.of_queries<const T>(job.q).from(first);
            const auto d_out = block.of_queries<const T>(job.d_out).from(first);
            patch weights, d_scores;
            take_dots(weights, k, q, job.head_size);
            scale_and_cap(job, weights);
            take_dots(d_scores, v, d_out, job.head_size);
            EACH_OWN(j) {
                const int query = first + own_column(j), position = keys.position(query);
                const query_note note =
                    query < block.queries.count ? block.notes(job)[query] : note_of_no_query();
                EACH_OWN(i) {
                    const float score =
                        score_of(keys, weights[i][j], query, position, own.token(i));
                    const float mask = mask_of(job, note.code, keys.code(own.token(i)));
                    const pair_gradient pair(score, d_scores[i][j], mask, note);
                    d_scores[i][j] = pair.d_score * job.scale * cap_slope(job, weights[i][j]);
                    weights[i][j] = pair.weight;
                }
            }
            own.add_weighted(d_v, weights, d_out);
            own.add_weighted(d_k, d_scores, q);
        }
    }
    own.write(owned.rows_of<T>(owned.set.d_k), d_k);
    own.write(owned.rows_of<T>(owned.set.d_v), d_v);
}

template <class T> attention_kernels kernels_for(int head_size) {
    const int slices = (int)divide_up(head_size, TILE);
    return {{portable_attention_forward<T>, THREADS, SHARED_BYTES, TILE, slices},
            {portable_attention_queries_backward<T>, THREADS, SHARED_BYTES, TILE, slices},
            {portable_attention_keys_backward<T>, THREADS, SHARED_BYTES, TILE, slices}};
}

} // namespace

attention_kernels portable_attention_kernels(const attention_job &job) {
    attention_kernels kernels = {};
    with_element_type(
        job.q.type, [&](auto element) { kernels = kernels_for<decltype(element)>(job.head_size); });
    return kernels;
}
