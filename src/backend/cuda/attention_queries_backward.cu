/* attention_queries_backward.cu: FlashAttention's backward for d_q and d_bias, on tensor cores. It
 * also writes the queries' notes, in the form that attention_fused.cuh describes. */
#include "backend/cuda/attention_bias_gradient.cuh"

namespace {

struct no_bias_gradient {};

template <class Tiling, bool BIASED> struct queries_memory {
    token_store<Tiling, Tiling::ROWS> q, d_out;
    key_buffer<Tiling> keys[Tiling::BUFFERS];
    bias_table<Tiling, BIASED> bias;
    std::conditional_t<BIASED, bias_gradient<Tiling>, no_bias_gradient> d_bias;
};

/* The dot products of two pairs of T, and of two cells of eight. */
DEVICE float dot(bf16, uint32_t a, uint32_t b) {
    constexpr uint32_t HIGH = 0xffff0000u;
    return __uint_as_float(a << 16) * __uint_as_float(b << 16) +
           __uint_as_float(a & HIGH) * __uint_as_float(b & HIGH);
}
DEVICE float dot(fp16, uint32_t a, uint32_t b) {
    const auto low = [](uint32_t pair) { return to_float(__ushort_as_half((uint16_t)pair)); };
    return low(a) * low(b) + low(a >> 16) * low(b >> 16);
}
template <class T> DEVICE float dot(uint4 a, uint4 b) {
    return (dot(T{}, a.x, b.x) + dot(T{}, a.y, b.y)) + (dot(T{}, a.z, b.z) + dot(T{}, a.w, b.w));
}

/* What the forward pass left for one query. The lanes of a quad take its cells in turn. */
template <class Tiling> struct forward_result {
    using T = typename Tiling::element;
    static constexpr int CELLS = Tiling::HEAD_SIZE / 32;
    uint4 out[CELLS];
    float lse;

    /* A query past the end reads the last one's, so that no load waits for a branch. */
    DEVICE void read(const attention_job &job, const attention_block &block, int query) {
        query = min(query, block.queries.count - 1);
        const T *row = block.of_queries<const T>(job.out).row(query);
        const uint4 *cells = reinterpret_cast<const uint4 *>(row) + place_in_quad();
        UNROLL for (int c = 0; c < CELLS; c++) out[c] = cells[4 * c];
        lse = block.lse(job)[query];
    }
    /* The query is row quad() of `d_out`. */
    DEVICE float delta(typename Tiling::tile d_out) const {
        float sum = 0;
        UNROLL for (int c = 0; c < CELLS; c++) {
            sum += dot<T>(out[c],
                          *reinterpret_cast<uint4 *>(d_out.cell(quad(), place_in_quad(), 4 * c)));
        }
        return sum_over_lanes<4>(sum);
    }
};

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
