/* attention_keys_backward.cu: FlashAttention's backward for d_k and d_v, on tensor cores.
 *
 * Its rows are keys, so it works on the transposes of S and dS, which are left operands as they
 * stand. Keys past the end need no mask: they touch only their own results, which are not kept. */
#include "backend/cuda/attention_passes.cuh"

namespace {

/* One warp's keys, and FEATURES of their gradients. */
template <class Tiling, bool DROPS> struct warp_keys {
    static constexpr int FEATURES = Tiling::HEAD_SIZE / SLICES<Tiling>;

    typename Tiling::template own_rows<> k, v;
    int first_feature;
    uint32_t threshold, codes[Tiling::scores::LANE_ROWS] = {};
    fragment<Tiling::WARP_ROWS, FEATURES> d_k = {}, d_v = {};

    /* Adds the share of the buffer's queries from `chunk` on. `weights` comes holding the bias. */
    DEVICE void add_chunk(typename Tiling::scores weights, query_buffer<Tiling> &queries,
                          int chunk) {
        const auto q = queries.q.from_row(chunk), d_out = queries.d_out.from_row(chunk);
        const query_note *notes = queries.notes + (chunk + 2 * place_in_quad());
        typename Tiling::scores d_scores = {};
        k.add_dots(weights, q);
        v.add_dots(d_scores, d_out);
        weights.each([&](float &weight, int i, int j) {
            const query_note note = notes[column_step(j)];
            const float undropped = scaled_probability(weight, note);
            weight = !DROPS || dropout_keeps(threshold, note.code, codes[i]) ? undropped : 0;
            d_scores.at(i, j) = fmaf(weight, d_scores.at(i, j), undropped * note.delta);
        });
        add_weighted(d_v, weights, d_out.from_feature(first_feature));
        add_weighted(d_k, d_scores, q.from_feature(first_feature));
    }
};

template <class Tiling, bool BIASED, bool DROPS>
__global__ void __launch_bounds__(Tiling::THREADS, 2) fused_keys_backward(attention_job job) {
    using own_rows = typename Tiling::template own_rows<>;
    if (!Tiling::IS_BUILT) return;
    using T = typename Tiling::element;
    const attention_block block(job, Tiling::HEAD_SIZE, DROPS);
    const int first_key = Tiling::ROWS * (int)(blockIdx.x / SLICES<Tiling>);
    const int first_feature = MOST_FEATURES * (int)(blockIdx.x % SLICES<Tiling>);
    const int warp_row = warp_index() * Tiling::WARP_ROWS, warp_key = first_key + warp_row;
    if (first_key >= block.keys.count) return;
    auto &memory = shared_memory_as<keys_memory<Tiling, BIASED>>();
    /* The queries that can see the block's keys. */
    const int start = job.causal ? first_key : 0, end = block.queries.count;
    /* Whether whole chunks of those can still come before a warp's keys. */
    const bool skips_chunks = BIASED && Tiling::ROWS > Tiling::CHUNK && job.causal;
    const bool warp_has_keys = any_lane(warp_key < block.keys.count);

    request_own(memory.k, block.of_keys<const T>(job.k), first_key);
    request_own(memory.v, block.of_keys<const T>(job.v), first_key);
    query_walk<Tiling> walk{job, block, memory.queries};
    walk.request(start);
    memory.bias.fill(job, block, -1);
    const auto k_tile = memory.k.from_row(warp_row), v_tile = memory.v.from_row(warp_row);
    warp_keys<Tiling, DROPS> keys{own_rows(k_tile), own_rows(v_tile), first_feature,
                                  job.dropout.threshold};
    UNROLL for (int i = 0; i < (DROPS ? Tiling::scores::LANE_ROWS : 0); i++) {
        keys.codes[i] = code_of_row(block.keys, warp_key, i);
    }

    for (int first = start; first < end; first += Tiling::COLUMNS) {
        walk.arrive_at(first);
        if (!warp_has_keys) continue;
        const int offset = Tiling::offset(first, warp_key);
        const int hidden = skips_chunks ? max(0, -offset) / Tiling::CHUNK * Tiling::CHUNK : 0;
        const int columns = min((int)Tiling::COLUMNS, end - first);
        /* Unrolled, this would have the compiler keep k and v in registers, and spill. */
        NO_UNROLL for (int chunk = hidden; chunk < columns; chunk += Tiling::CHUNK)
            keys.add_chunk(memory.bias.scores_at(offset + chunk), walk.buffer(first), chunk);
    }
    if (start >= end) await_requests<Tiling>(); /* The results leave by way of the keys' tiles. */

    const attention_block results = block_for_results<Tiling>(job);
    k_tile.write_through(results.of_keys<T>(job.d_k).from_feature(first_feature), warp_key,
                         keys.d_k);
    v_tile.write_through(results.of_keys<T>(job.d_v).from_feature(first_feature), warp_key,
                         keys.d_v);
}

template <class Tiling, bool BIASED, bool DROPS> struct backward {
    static attention_kernel describe() {
        return {fused_keys_backward<Tiling, BIASED, DROPS>, Tiling::THREADS,
                sizeof(keys_memory<Tiling, BIASED>), Tiling::ROWS, SLICES<Tiling>};
    }
};

} // namespace

attention_kernel fused_attention_keys_backward(const attention_job &job, sm_memory sm) {
    if (job.q.type == DTYPE_F16) return variant_for<backward, tiling<fp16, 64, 16, 32, 32>>(job);
    switch (job.head_size) {
    case 64:
        return busiest_variant<backward, tiling<bf16, 64, 32, 64, 32>,
                               tiling<bf16, 64, 16, 32, 32>>(job, sm);
    case 128:
        return busiest_variant<backward, tiling<bf16, 128, 16, 64, 64>,
                               tiling<bf16, 128, 16, 32, 32>>(job, sm);
    default: return variant_for<backward, tiling<bf16, 256, 16, 16, 16>>(job);
    }
}
