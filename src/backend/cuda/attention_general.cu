/* attention_general.cu: FlashAttention on tensor cores with a scale, a cap, a window, shared key
 * heads and side keys. Options are branches that whole blocks take, not template arguments, so that
 * the kernels are few. A warp owns 16 rows, which leaves registers for them. */
#include "backend/cuda/attention_keys.cuh"
#include "backend/cuda/attention_passes.cuh"

namespace {

constexpr int WARP_ROWS = CUDA_GENERAL_WARP_ROWS;
template <class T, int HEAD_SIZE, int COLUMNS>
using general_tiling = tiling<T, HEAD_SIZE, WARP_ROWS, COLUMNS, COLUMNS>;

/* ---- Scores ---- */

/* A warp's rows from `row` on, against a tile from `column` on. */
template <class Tiling> struct warp_tile {
    using scores = typename Tiling::scores;
    band seen;
    int row, column;

    DEVICE bool is_hidden() const {
        return column >= seen.end(row, WARP_ROWS) || column + Tiling::COLUMNS <= seen.first(row);
    }
    DEVICE bool is_whole() const {
        return column >= seen.first(row + WARP_ROWS - 1) &&
               column + Tiling::COLUMNS <= seen.end(row, 1);
    }
    /* Scales, caps and masks dot products. With a bias they already hold it, and only need masks.
     */
    template <bool BIASED> DEVICE void finish(const attention_job &job, scores &dots) const {
        if (!BIASED && job.cap != 0) {
            const float to_power = 2 * LOG2_E * job.scale * job.inverse_cap;
            dots.each([&](float &x, int, int) {
                x = job.cap - __fdividef(2 * job.cap, 1 + ex2(x * to_power));
            });
        } else if (!BIASED) {
            dots.each([&](float &x, int, int) { x *= job.scale; });
        }
        if (is_whole()) return;
        dots.each([&](float &x, int i, int j) {
            if (seen.hides(row + quad() + row_step(i),
                           column + 2 * place_in_quad() + column_step(j)))
                x = -INFINITY;
        });
    }
};

/* `direction` is 1 when the columns are keys, and -1 when they are queries. */
template <class Tiling, bool BIASED>
DEVICE void fill_bias(bias_table<Tiling, BIASED> &table, const head_keys &keys, int direction) {
    UNROLL for (int first = 0; first < (BIASED ? table.SIZE : 0); first += Tiling::THREADS) {
        const int i = first + thread_index();
        table.entries[i] = keys.bias(direction * (i - Tiling::SPAN));
    }
}

/* For a warp of queries. Side keys have one bias for all of them. */
template <class Tiling>
DEVICE typename Tiling::scores bias_of_keys(const bias_table<Tiling, true> &table,
                                            const head_keys &keys, int offset) {
    if (!keys.is_side) return table.scores_at(offset);
    typename Tiling::scores scores;
    const float *own = table.entries + (Tiling::SPAN + offset + 2 * place_in_quad());
    scores.each([&](float &s, int, int j) { s = own[column_step(j)]; });
    return scores;
}

/* For a warp of keys. Among side keys, each WARP_ROWS queries have one position. */
template <class Tiling>
DEVICE typename Tiling::scores bias_of_queries(const bias_table<Tiling, true> &table,
                                               const head_keys &keys, int key, int query) {
    if (!keys.is_side) return table.scores_at(Tiling::offset(query, key));
    const float *own[Tiling::COLUMNS / WARP_ROWS];
    UNROLL for (int n = 0; n < Tiling::COLUMNS / WARP_ROWS; n++) {
        const int offset = Tiling::offset(keys.position(query + n * WARP_ROWS), key);
        own[n] = table.entries + (Tiling::SPAN + offset - quad());
    }
    typename Tiling::scores scores;
    scores.each([&](float &s, int i, int j) { s = own[column_step(j) / WARP_ROWS][-row_step(i)]; });
    return scores;
}

/* ---- Blocks that own queries ---- */

/* The walk over those keys of a set that the block's queries see. */
template <class Tiling> struct set_walk {
    using T = typename Tiling::element;

    const head_keys &keys;
    key_buffer<Tiling> *buffers;
    int start, end;
    token_rows<const T> k, v;
    token_transfer<Tiling, Tiling::COLUMNS> next_k, next_v;

    /* Begins with a barrier, after which the previous set's shared memory is free. */
    DEVICE set_walk(const head_keys &set, key_buffer<Tiling> *all, int first_query)
        : keys(set), buffers(all), start(set.seen_by_queries().first(first_query)),
          end(set.seen_by_queries().end(first_query, Tiling::ROWS)),
          k(set.rows_of<const T>(set.set.k)), v(set.rows_of<const T>(set.set.v)) {
        __syncthreads();
        request(start);
    }

    DEVICE key_buffer<Tiling> &buffer(int first) const {
        return buffers[(unsigned)first / Tiling::COLUMNS % Tiling::BUFFERS];
    }
    DEVICE void write_codes(int first) const {
        if (keys.job.dropout.threshold != 0 && thread_index() < Tiling::COLUMNS)
            buffer(first).codes[thread_index()] = keys.code(first + thread_index());
    }
    DEVICE void request(int first) {
        if (first < end) {
            next_k.request(buffer(first).k, k, first);
            next_v.request(buffer(first).v, v, first);
            if constexpr (Tiling::ASYNCHRONOUS) write_codes(first);
        }
        if constexpr (Tiling::ASYNCHRONOUS) cp_async_commit();
    }
    /* Waits for the tile at `first` and requests the next. */
    DEVICE key_buffer<Tiling> &arrive_at(int first) {
        await_requests<Tiling>();
        if constexpr (!Tiling::ASYNCHRONOUS) {
            next_k.land(buffer(first).k);
            next_v.land(buffer(first).v);
            write_codes(first);
            __syncthreads();
        }
        request(first + Tiling::COLUMNS);
        return buffer(first);
    }
};

template <class Tiling, bool BIASED>
__global__ void __launch_bounds__(Tiling::THREADS, 2) general_forward(attention_job job) {
    if (!Tiling::IS_BUILT) return;
    using T = typename Tiling::element;
    const uint32_t threshold = job.dropout.threshold;
    const attention_block block(job, Tiling::HEAD_SIZE, threshold != 0);
    const int first_query = (int)blockIdx.x * Tiling::ROWS;
    const int warp_row = warp_index() * WARP_ROWS, warp_query = first_query + warp_row;
    if (first_query >= block.queries.count) return;
    auto &memory = shared_memory_as<forward_memory<Tiling, BIASED>>();

    request_own(memory.q, block.of_queries<const T>(job.q), first_query);
    typename Tiling::template own_rows<> q(memory.q.from_row(warp_row));
    running_attention<Tiling> running;
    uint32_t codes[Tiling::scores::LANE_ROWS];
    UNROLL for (int i = 0; i < Tiling::scores::LANE_ROWS; i++) {
        codes[i] = code_of_row(block.queries, warp_query, i);
        running.base[i] = NO_SCORE;
    }
    NO_UNROLL for (int set = 0; set < job.set_count; set++) {
        const head_keys keys(job, block, set);
        set_walk<Tiling> walk(keys, memory.keys, first_query);
        fill_bias(memory.bias, keys, 1);
        const int position = BIASED ? keys.position(warp_query) : 0;
        for (int first = walk.start; first < walk.end; first += Tiling::COLUMNS) {
            key_buffer<Tiling> &buffer = walk.arrive_at(first);
            const warp_tile<Tiling> tile{keys.seen_by_queries(), warp_query, first};
            if (warp_query >= block.queries.count || tile.is_hidden()) continue;
            typename Tiling::scores scores = {};
            if constexpr (BIASED)
                scores = bias_of_keys(memory.bias, keys, Tiling::offset(first, position));
            q.add_dots(scores, buffer.k.from_row(0));
            tile.template finish<BIASED>(job, scores);
            running.make_room_for(scores);
            scores.each([&](float &score, int i, int) { score = running.weight_of(score, i); });
            if (threshold != 0)
                scores.each([&](float &weight, int i, int j) {
                    if (!dropout_keeps(threshold, codes[i], buffer.code(0, j))) weight = 0;
                });
            add_weighted(running.out, scores, buffer.v.from_row(0));
        }
    }
    await_requests<Tiling>(); /* The results leave by way of the queries' tile. */

    const attention_block results = block_for_results<Tiling>(job);
    running.finish(job.keep_scale, results.lse(job) + warp_query,
                   results.queries.count - warp_query);
    memory.q.from_row(warp_row).write_through(results.of_queries<T>(job.out), warp_query,
                                              running.out);
}

/* Waits for the block's d_out, and writes the warp's notes for the keys' backward. */
template <class Tiling>
DEVICE void make_notes(query_note (&notes)[Tiling::scores::LANE_ROWS], const attention_job &job,
                       const attention_block &block, typename Tiling::tile d_out, int warp_query) {
    forward_result<Tiling> results[Tiling::scores::LANE_ROWS];
    UNROLL for (int i = 0; i < Tiling::scores::LANE_ROWS; i++) {
        results[i].read(job, block, warp_query + quad() + row_step(i));
    }
    if constexpr (Tiling::ASYNCHRONOUS) cp_async_commit();
    await_requests<Tiling>();
    UNROLL for (int i = 0; i < Tiling::scores::LANE_ROWS; i++) {
        const int query = warp_query + quad() + row_step(i);
        const bool exists = query < block.queries.count;
        const float delta = results[i].delta(d_out.from_row(row_step(i)));
        notes[i] = fused_note(job, exists ? results[i].lse : INFINITY, delta,
                              code_of_row(block.queries, warp_query, i));
        if (exists && place_in_quad() == 0) block.notes(job)[query] = notes[i];
    }
}

template <class Tiling>
DEVICE void add_to_bias_gradient(diagonal_totals<Tiling> &totals, const head_keys &keys, int offset,
                                 const typename Tiling::scores &d_scores) {
    if (keys.is_side) return add_columns(totals, offset, d_scores);
    diagonal_fold<Tiling> fold(totals, offset);
    fold.add(d_scores, 0);
    fold.finish();
}

template <class Tiling, bool BIASED>
__global__ void __launch_bounds__(Tiling::THREADS, 2) general_queries_backward(attention_job job) {
    static_assert(Tiling::ROWS >= bias_parts::LEAST_BLOCK_QUERIES);
    if (!Tiling::IS_BUILT) return;
    using T = typename Tiling::element;
    const uint32_t threshold = job.dropout.threshold;
    const attention_block block(job, Tiling::HEAD_SIZE, threshold != 0);
    const int warp = warp_index(), first_query = (int)blockIdx.x * Tiling::ROWS;
    const int warp_row = warp * WARP_ROWS, warp_query = first_query + warp_row;
    if (first_query >= block.queries.count) return;
    auto &memory = shared_memory_as<queries_memory<Tiling, BIASED>>();

    request_own(memory.q, block.of_queries<const T>(job.q), first_query);
    request_own(memory.d_out, block.of_queries<const T>(job.d_out), first_query);
    query_note notes[Tiling::scores::LANE_ROWS];
    make_notes<Tiling>(notes, job, block, memory.d_out.from_row(warp_row), warp_query);
    typename Tiling::template own_rows<> q(memory.q.from_row(warp_row)),
        d_out(memory.d_out.from_row(warp_row));
    fragment<WARP_ROWS, Tiling::HEAD_SIZE> d_q = {};

    NO_UNROLL for (int set = 0; set < job.set_count; set++) {
        const head_keys keys(job, block, set);
        set_walk<Tiling> walk(keys, memory.keys, first_query);
        fill_bias(memory.bias, keys, 1);
        if constexpr (BIASED) memory.d_bias.clear();
        const int position = BIASED ? keys.position(warp_query) : 0;
        for (int first = walk.start; first < walk.end; first += Tiling::COLUMNS) {
            key_buffer<Tiling> &buffer = walk.arrive_at(first);
            const warp_tile<Tiling> tile{keys.seen_by_queries(), warp_query, first};
            if (warp_query >= block.queries.count || tile.is_hidden()) continue;
            const int offset = Tiling::offset(first, position);
            typename Tiling::scores scores = {};
            if constexpr (BIASED) scores = bias_of_keys(memory.bias, keys, offset);
            q.add_dots(scores, buffer.k.from_row(0));
            tile.template finish<BIASED>(job, scores);
            typename Tiling::scores d_weights;
            d_weights.each([&](float &x, int i, int) { x = notes[i].delta; });
            d_out.add_dots(d_weights, buffer.v.from_row(0));
            if (threshold != 0)
                d_weights.each([&](float &x, int i, int j) {
                    if (!dropout_keeps(threshold, notes[i].code, buffer.code(0, j)))
                        x = notes[i].delta;
                });
            scores.each([&](float &score, int i, int j) {
                score = scaled_probability(score, notes[i]) * d_weights.at(i, j) *
                        (BIASED ? 1 : cap_slope(job, score));
            });
            add_weighted(d_q, scores, buffer.k.from_row(0));
            if constexpr (BIASED)
                add_to_bias_gradient(memory.d_bias.warps[warp], keys, offset, scores);
        }
        if constexpr (BIASED)
            if (keys.has_bias())
                memory.d_bias.write(keys.bias_part((int)blockIdx.x), job.max_distance, warp);
    }
    d_q.each([&](float &x, int, int) { x *= job.scale; });
    const attention_block results = block_for_results<Tiling>(job);
    memory.q.from_row(warp_row).write_through(results.of_queries<T>(job.d_q), warp_query, d_q);
}

/* ---- Blocks that own keys: of the key head blockIdx.y, for all the heads that share it ---- */

template <class Tiling, bool BIASED>
__global__ void __launch_bounds__(Tiling::THREADS, 2) general_keys_backward(attention_job job) {
    if (!Tiling::IS_BUILT) return;
    using T = typename Tiling::element;
    const uint32_t threshold = job.dropout.threshold;
    const int first_head = (int)blockIdx.y * job.group;
    const int first_key = Tiling::ROWS * (int)(blockIdx.x / SLICES<Tiling>);
    const int first_feature = MOST_FEATURES * (int)(blockIdx.x % SLICES<Tiling>);
    const int warp_row = warp_index() * WARP_ROWS, warp_key = first_key + warp_row;
    const attention_block group(job, Tiling::HEAD_SIZE, false, first_head);
    const head_keys owned(job, group, job.owned_set);
    if (first_key >= owned.count) return;
    auto &memory = shared_memory_as<keys_memory<Tiling, BIASED>>();

    request_own(memory.k, owned.rows_of<const T>(owned.set.k), first_key);
    request_own(memory.v, owned.rows_of<const T>(owned.set.v), first_key);
    const auto k_tile = memory.k.from_row(warp_row), v_tile = memory.v.from_row(warp_row);
    typename Tiling::template own_rows<> k(k_tile), v(v_tile);
    fragment<WARP_ROWS, Tiling::HEAD_SIZE / SLICES<Tiling>> d_k = {}, d_v = {};

    NO_UNROLL for (int head = first_head; head < first_head + job.group; head++) {
        attention_block block(job, Tiling::HEAD_SIZE, threshold != 0, head);
        const head_keys keys(job, block, job.owned_set);
        const int start = keys.seeing_queries().first(first_key);
        block.queries.count = keys.seeing_queries().end(first_key, Tiling::ROWS);
        query_walk<Tiling> walk{job, block, memory.queries};
        __syncthreads(); /* Frees the previous head's shared memory. */
        walk.request(start);
        fill_bias(memory.bias, keys, -1);
        const uint32_t codes[] = {code_of_row(keys, warp_key, 0), code_of_row(keys, warp_key, 1)};
        for (int first = start; first < block.queries.count; first += Tiling::COLUMNS) {
            walk.arrive_at(first);
            const warp_tile<Tiling> tile{keys.seeing_queries(), warp_key, first};
            if (warp_key >= keys.count || tile.is_hidden()) continue;
            query_buffer<Tiling> &buffer = walk.buffer(first);
            const auto q = buffer.q.from_row(0), d_out = buffer.d_out.from_row(0);
            typename Tiling::scores weights = {}, d_scores = {};
            if constexpr (BIASED) weights = bias_of_queries(memory.bias, keys, warp_key, first);
            k.add_dots(weights, q);
            tile.template finish<BIASED>(job, weights);
            v.add_dots(d_scores, d_out);
            weights.each([&](float &weight, int i, int j) {
                const query_note note = buffer.notes[2 * place_in_quad() + column_step(j)];
                const float undropped = scaled_probability(weight, note);
                const float slope = BIASED ? 1 : cap_slope(job, weight);
                weight = dropout_keeps(threshold, note.code, codes[i]) ? undropped : 0;
                d_scores.at(i, j) = slope * fmaf(weight, d_scores.at(i, j), undropped * note.delta);
            });
            add_weighted(d_v, weights, d_out.from_feature(first_feature));
            add_weighted(d_k, d_scores, q.from_feature(first_feature));
        }
    }
    await_requests<Tiling>(); /* The results leave by way of the keys' tiles. */

    d_k.each([&](float &x, int, int) { x *= job.scale; });
    k_tile.write_through(owned.rows_of<T>(owned.set.d_k).from_feature(first_feature), warp_key,
                         d_k);
    v_tile.write_through(owned.rows_of<T>(owned.set.d_v).from_feature(first_feature), warp_key,
                         d_v);
}

/* Takes the columns of each kernel's tiles. Every kernel fits an L4, and in fp16 a T4. */
template <class T, int HEAD_SIZE, bool BIASED, int FORWARD, int QUERIES, int KEYS>
attention_kernels kernels_with() {
    using F = general_tiling<T, HEAD_SIZE, FORWARD>;
    using Q = general_tiling<T, HEAD_SIZE, QUERIES>;
    using K = general_tiling<T, HEAD_SIZE, KEYS>;
    return {{general_forward<F, BIASED>, F::THREADS, sizeof(forward_memory<F, BIASED>), F::ROWS, 1},
            {general_queries_backward<Q, BIASED>, Q::THREADS, sizeof(queries_memory<Q, BIASED>),
             Q::ROWS, 1},
            {general_keys_backward<K, BIASED>, K::THREADS, sizeof(keys_memory<K, BIASED>), K::ROWS,
             SLICES<K>}};
}

} // namespace

attention_kernels general_attention_kernels(const attention_job &job) {
    const bool is_biased = job.bias.rows > 0;
    if (job.q.type == DTYPE_F16)
        return is_biased ? kernels_with<fp16, 64, true, 32, 32, 32>()
                         : kernels_with<fp16, 64, false, 32, 32, 32>();
    if (is_biased) return kernels_with<bf16, 64, true, 64, 32, 64>();
    switch (job.head_size) {
    case 64: return kernels_with<bf16, 64, false, 64, 64, 64>();
    case 128: return kernels_with<bf16, 128, false, 32, 32, 32>();
    default: return kernels_with<bf16, 256, false, 16, 16, 16>();
    }
}
