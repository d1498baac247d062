/* attention_forward.cu: FlashAttention's forward pass, on tensor cores. */
#include "backend/cuda/attention_fused.cuh"

namespace {

template <class Tiling, bool BIASED> struct forward_memory {
    token_store<Tiling, Tiling::ROWS> q;
    key_buffer<Tiling> keys[Tiling::BUFFERS];
    bias_table<Tiling, BIASED> bias;
};

/* The online softmax of a warp's queries over the keys so far, and the values weighted by it. */
template <class Tiling> struct running_attention {
    static constexpr int LANE_ROWS = Tiling::scores::LANE_ROWS;
    /* Powers are taken from a `base` that may lag this far behind the highest score. So a
     * weight is at most e^8, which fits fp16. */
    static constexpr float SLACK = 8;

    fragment<Tiling::WARP_ROWS, Tiling::HEAD_SIZE> out = {};
    float base[LANE_ROWS];
    float sum[LANE_ROWS] = {}; /* This lane's share of the sum of exp(score - base). */

    DEVICE running_attention() { UNROLL for (int i = 0; i < LANE_ROWS; i++) base[i] = -INFINITY; }

    /* Most tiles leave every base within the slack, and so skip the rescaling. */
    DEVICE void make_room_for(typename Tiling::scores &scores) {
        float highest[LANE_ROWS];
        UNROLL for (int i = 0; i < LANE_ROWS; i++) highest[i] = base[i];
        scores.each([&](float score, int i, int) { highest[i] = fmaxf(highest[i], score); });
        bool outgrown = false;
        UNROLL for (int i = 0; i < LANE_ROWS; i++) outgrown |= highest[i] > base[i] + SLACK;
        if (!any_lane(outgrown)) return;

        float rescale[LANE_ROWS];
        UNROLL for (int i = 0; i < LANE_ROWS; i++) {
            const float raised = max_over_lanes<4>(highest[i]);
            rescale[i] = ex2((base[i] - raised) * LOG2_E);
            base[i] = raised;
            sum[i] *= rescale[i];
        }
        out.each([&](float &x, int i, int) { x *= rescale[i]; });
    }

    DEVICE float weight_of(float score, int i) {
        const float weight = ex2(fmaf(score, LOG2_E, -base[i] * LOG2_E));
        sum[i] += weight;
        return weight;
    }

    /* Completes `out`, and writes the first `count` of the warp's LSEs. */
    DEVICE void finish(float keep_scale, float *lse, int count) {
        float scale[LANE_ROWS];
        UNROLL for (int i = 0; i < LANE_ROWS; i++) {
            const float total = sum_over_lanes<4>(sum[i]);
            const bool saw_keys = total != 0;
            scale[i] = saw_keys ? keep_scale / total : 0;
            const int row = quad() + row_step(i);
            if (place_in_quad() == 0 && row < count)
                lse[row] = saw_keys ? base[i] + logf(total) : 0;
        }
        out.each([&](float &x, int i, int) { x *= scale[i]; });
    }
};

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
