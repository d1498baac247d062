/* attention_queries_backward.cu: FlashAttention's backward for d_q and d_bias, on tensor cores. It
 * also writes the queries' notes, in the form that attention_fused.cuh describes. */
#include "backend/cuda/attention_passes.cuh"

namespace {

/* One warp's queries and their gradient. */
template <class Tiling, bool BIASED, bool DROPS> struct warp_queries {
    static constexpr int LANE_ROWS = Tiling::scores::LANE_ROWS;

    queries_memory<Tiling, BIASED> &memory;
    const key_walk<Tiling, DROPS> &walk;
    const query_note (&notes)[LANE_ROWS];
    int warp, first_query;
    /* With heads of 64 there are registers to spare for one of the two. */
    typename Tiling::template own_rows<Tiling::HEAD_SIZE == 64> q{
        memory.q.from_row(warp * Tiling::WARP_ROWS)};
    typename Tiling::template own_rows<> d_out{memory.d_out.from_row(warp * Tiling::WARP_ROWS)};
    fragment<Tiling::WARP_ROWS, Tiling::HEAD_SIZE> d_q = {};

    /* Adds to d_q the share of the chunk at `chunk` in the tile at `first`, and returns its dS. */
    template <bool RAGGED>
    DEVICE typename Tiling::scores add_chunk(int first, int offset, int chunk) {
        key_buffer<Tiling> &keys = walk.buffer(first);
        auto scores = memory.bias.scores_at(offset + chunk);
        q.add_dots(scores, keys.k.from_row(chunk));
        typename Tiling::scores d_weights;
        d_weights.each([&](float &x, int i, int) { x = notes[i].delta; });
        d_out.add_dots(d_weights, keys.v.from_row(chunk));
        scores.each([&](float &score, int i, int j) {
            float weight = scaled_probability(score, notes[i]);
            if (RAGGED && walk.is_past_end(first, chunk + column_step(j))) weight = 0;
            const bool kept = !DROPS || dropout_keeps(walk.job.dropout.threshold, notes[i].code,
                                                      keys.code(chunk, j));
            score = weight * (kept ? d_weights.at(i, j) : notes[i].delta);
        });
        add_weighted(d_q, scores, keys.k.from_row(chunk));
        return scores;
    }

    /* Compiled twice, so that a whole tile has no mask and no branch. */
    template <bool RAGGED> DEVICE void add_tile(int first) {
        const int offset = Tiling::offset(first, first_query);
        if constexpr (BIASED) {
            diagonal_fold<Tiling> fold(memory.d_bias.warps[warp], offset);
            UNROLL for (int chunk = 0; chunk < Tiling::COLUMNS; chunk += Tiling::CHUNK)
                fold.add(add_chunk<RAGGED>(first, offset, chunk), chunk);
            fold.finish();
        } else {
            UNROLL for (int chunk = 0; chunk < Tiling::COLUMNS; chunk += Tiling::CHUNK)
                add_chunk<RAGGED>(first, offset, chunk);
        }
    }
};

template <class Tiling, bool BIASED, bool DROPS>
__global__ void __launch_bounds__(Tiling::THREADS, 2) fused_queries_backward(attention_job job) {
    static_assert(Tiling::ROWS >= bias_parts::LEAST_BLOCK_QUERIES);
    constexpr int LANE_ROWS = Tiling::scores::LANE_ROWS;
    if (!Tiling::IS_BUILT) return;
    using T = typename Tiling::element;
    const attention_block block(job, Tiling::HEAD_SIZE, DROPS);
    const int warp = warp_index(), first_query = (int)blockIdx.x * Tiling::ROWS;
    const int warp_row = warp * Tiling::WARP_ROWS, warp_query = first_query + warp_row;
    if (first_query >= block.queries.count) return;
    auto &memory = shared_memory_as<queries_memory<Tiling, BIASED>>();
    key_walk<Tiling, DROPS> walk(job, block, memory.keys, first_query, warp_query);

    /* All loads begin before any is used, so that the block waits for memory only once. */
    request_own(memory.q, block.of_queries<const T>(job.q), first_query);
    request_own(memory.d_out, block.of_queries<const T>(job.d_out), first_query);
    walk.request(0);
    forward_result<Tiling> results[LANE_ROWS];
    UNROLL for (int i = 0; i < LANE_ROWS; i++) {
        results[i].read(job, block, warp_query + quad() + row_step(i));
    }
    if constexpr (BIASED) memory.d_bias.clear();
    memory.bias.fill(job, block, 1);
    walk.write_codes(0);
    await_requests<Tiling>();

    query_note notes[LANE_ROWS];
    UNROLL for (int i = 0; i < LANE_ROWS; i++) {
        const int query = warp_query + quad() + row_step(i);
        const bool exists = query < block.queries.count;
        const float delta = results[i].delta(memory.d_out.from_row(warp_row + row_step(i)));
        const uint32_t code = DROPS ? code_of_row(block.queries, warp_query, i) : 0;
        notes[i] = fused_note(job, exists ? results[i].lse : INFINITY, delta, code);
        if (exists && place_in_quad() == 0) block.notes(job)[query] = notes[i];
    }

    warp_queries<Tiling, BIASED, DROPS> queries{memory, walk, notes, warp, warp_query};
    for (int first = 0; first < walk.end; first += Tiling::COLUMNS) {
        if (!walk.arrive_at(first)) continue;
        if (walk.is_ragged(first))
            queries.template add_tile<true>(first);
        else
            queries.template add_tile<false>(first);
    }
    memory.q.from_row(warp_row).write_through(block.of_queries<T>(job.d_q), warp_query,
                                              queries.d_q);
    if constexpr (BIASED)
        memory.d_bias.write(block.bias_part(job, (int)blockIdx.x), job.max_distance, warp);
}

template <class Tiling, bool BIASED, bool DROPS> struct backward {
    static attention_kernel describe() {
        return {fused_queries_backward<Tiling, BIASED, DROPS>, Tiling::THREADS,
                sizeof(queries_memory<Tiling, BIASED>), Tiling::ROWS, 1};
    }
};

} // namespace

attention_kernel fused_attention_queries_backward(const attention_job &job, sm_memory sm) {
    if (job.q.type == DTYPE_F16) return variant_for<backward, tiling<fp16, 64, 16, 32, 32>>(job);
    switch (job.head_size) {
    case 64:
        return busiest_variant<backward, tiling<bf16, 64, 32, 64, 32>, tiling<bf16, 64, 32, 32, 32>,
                               tiling<bf16, 64, 16, 32, 32>>(job, sm);
    case 128:
        return busiest_variant<backward, tiling<bf16, 128, 32, 32, 32>,
                               tiling<bf16, 128, 16, 32, 32>>(job, sm);
    default:
        return busiest_variant<backward, tiling<bf16, 256, 16, 16, 16>,
                               tiling<bf16, 256, 16, 16, 16, 2>>(job, sm);
    }
}
