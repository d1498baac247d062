/* attention_forward.cu: FlashAttention's forward pass, on tensor cores. */
#include "backend/cuda/attention_passes.cuh"

namespace {

/* With heads of 64, three blocks of 168 registers a thread beat two of 255. A T4's shared memory
 * has room for only two. */
template <class Tiling, bool BIASED, bool DROPS>
__global__ void __launch_bounds__(Tiling::THREADS,
                                  Tiling::HEAD_SIZE == 64 && Tiling::ASYNCHRONOUS ? 3 : 2)
    fused_forward(attention_job job) {
    static_assert(Tiling::CHUNK == Tiling::COLUMNS);
    if (!Tiling::IS_BUILT) return;
    using T = typename Tiling::element;
    const attention_block block(job, Tiling::HEAD_SIZE, DROPS);
    const int first_query = (int)blockIdx.x * Tiling::ROWS;
    const int warp_row = warp_index() * Tiling::WARP_ROWS, warp_query = first_query + warp_row;
    if (first_query >= block.queries.count) return;
    auto &memory = shared_memory_as<forward_memory<Tiling, BIASED>>();
    key_walk<Tiling, DROPS> walk(job, block, memory.keys, first_query, warp_query);

    request_own(memory.q, block.of_queries<const T>(job.q), first_query);
    walk.request(0);
    memory.bias.fill(job, block, 1);
    walk.write_codes(0);
    uint32_t codes[Tiling::scores::LANE_ROWS];
    UNROLL for (int i = 0; i < Tiling::scores::LANE_ROWS; i++) {
        codes[i] = DROPS ? code_of_row(block.queries, warp_query, i) : 0;
    }
    typename Tiling::template own_rows<> q(memory.q.from_row(warp_row));
    running_attention<Tiling> running;

    for (int first = 0; first < walk.end; first += Tiling::COLUMNS) {
        if (!walk.arrive_at(first)) continue;
        key_buffer<Tiling> &keys = walk.buffer(first);
        auto scores = memory.bias.scores_at(Tiling::offset(first, warp_query));
        q.add_dots(scores, keys.k.from_row(0));
        if (walk.is_ragged(first))
            scores.each([&](float &score, int, int j) {
                if (walk.is_past_end(first, column_step(j))) score = -INFINITY;
            });
        running.make_room_for(scores);
        scores.each([&](float &score, int i, int j) {
            const float weight = running.weight_of(score, i);
            const bool kept =
                !DROPS || dropout_keeps(job.dropout.threshold, codes[i], keys.code(0, j));
            score = kept ? weight : 0;
        });
        add_weighted(running.out, scores, keys.v.from_row(0));
    }
    if (walk.end == 0)
        await_requests<Tiling>(); /* The results leave by way of the queries' tile. */

    const attention_block results = block_for_results<Tiling>(job);
    running.finish(job.keep_scale, results.lse(job) + warp_query,
                   results.queries.count - warp_query);
    memory.q.from_row(warp_row).write_through(results.of_queries<T>(job.out), warp_query,
                                              running.out);
}

template <class Tiling, bool BIASED, bool DROPS> struct forward {
    static attention_kernel describe() {
        return {fused_forward<Tiling, BIASED, DROPS>, Tiling::THREADS,
                sizeof(forward_memory<Tiling, BIASED>), Tiling::ROWS, 1};
    }
};

} // namespace

attention_kernel fused_attention_forward(const attention_job &job, sm_memory sm) {
    if (job.q.type == DTYPE_F16) return variant_for<forward, tiling<fp16, 64, 32, 32, 32>>(job);
    switch (job.head_size) {
    case 64:
        return busiest_variant<forward, tiling<bf16, 64, 32, 64, 64>, tiling<bf16, 64, 32, 32, 32>>(
            job, sm);
    case 128:
        return busiest_variant<forward, tiling<bf16, 128, 32, 64, 64>,
                               tiling<bf16, 128, 32, 32, 32>, tiling<bf16, 128, 16, 16, 16>>(job,
                                                                                             sm);
    default:
        return busiest_variant<forward, tiling<bf16, 256, 16, 32, 32>,
                               tiling<bf16, 256, 16, 16, 16>>(job, sm);
    }
}
