/* attention_absorbed.cu: decoding in which all heads read one wide key head that is also the value:
 * the encoder's output. See model/layers/absorbed_attention.h.
 *
 * A block takes one query, whose heads are the rows of the tensor cores' products, and reads each
 * key once. Each warp has a quarter of the features. The warps add up their parts of a tile's
 * scores, and then each weighs its own features of the same tile. */
#include "backend/cuda/attention_tiles.cuh"

namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP;
constexpr int HEADS = CUDA_ABSORBED_HEADS, KEYS = CUDA_ABSORBED_KEYS;
using tile_scores = fragment<HEADS, KEYS>;
static_assert(HEADS == KEYS, "the query passes through a buffer of keys");

template <int FEATURES> struct absorbed_memory {
    /* Three of the widest would not fit the 99 KiB of an L4. */
    static constexpr int BUFFERS = FEATURES < 256 ? 3 : 2;
    using tile = shared_tile<bf16, FEATURES>;

    char keys[BUFFERS][WARPS][KEYS * tile::ROW_BYTES];
    float4 parts[WARPS][KEYS / 8][WARP];

    DEVICE tile tile_of(int buffer, int warp) { return {keys[buffer][warp]}; }

    /* Always makes a group of copies, so that waits can count them. */
    DEVICE void request(int buffer, const token_rows<const bf16> &rows, int first) {
        UNROLL for (int warp = 0; warp < WARPS; warp++) {
            if (first >= rows.count) break;
            tile_of(buffer, warp)
                .template each_cell<KEYS, THREADS>(rows.from_feature(warp * FEATURES), first,
                                                   [](char *to, const bf16 *from, bool exists,
                                                      int) { cp_async(to, from, exists); });
        }
        cp_async_commit();
    }

    /* Every warp adds in the same order, and so gets the same bits. */
    DEVICE void sum_over_warps(tile_scores &scores, int own_warp) {
        UNROLL for (int n = 0; n < KEYS / 8; n++) {
            const float(&own)[4] = scores.blocks[0][n];
            parts[own_warp][n][lane_index()] = make_float4(own[0], own[1], own[2], own[3]);
        }
        __syncthreads();
        scores = {};
        UNROLL for (int n = 0; n < KEYS / 8; n++) {
            UNROLL for (int warp = 0; warp < WARPS; warp++) {
                const float4 part = parts[warp][n][lane_index()];
                float(&sum)[4] = scores.blocks[0][n];
                sum[0] += part.x, sum[1] += part.y, sum[2] += part.z, sum[3] += part.w;
            }
        }
    }
};

/* The online softmax of a lane's two heads, and the warp's features weighted by it. */
template <int FEATURES> struct running_heads {
    fragment<HEADS, FEATURES> out = {};
    float highest[2] = {-INFINITY, -INFINITY}, sum[2] = {};

    /* Turns a tile's scores into their weights. */
    DEVICE void weigh(tile_scores &scores) {
        float raised[2] = {highest[0], highest[1]}, rescale[2];
        scores.each([&](float score, int i, int) { raised[i] = fmaxf(raised[i], score); });
        UNROLL for (int i = 0; i < 2; i++) {
            raised[i] = max_over_lanes<4>(raised[i]);
            rescale[i] = expf(highest[i] - raised[i]);
            highest[i] = raised[i];
            sum[i] *= rescale[i];
        }
        out.each([&](float &x, int i, int) { x *= rescale[i]; });
        scores.each([&](float &score, int i, int) { sum[i] += score = expf(score - highest[i]); });
    }

    DEVICE void finish() {
        const float scale[2] = {1 / sum_over_lanes<4>(sum[0]), 1 / sum_over_lanes<4>(sum[1])};
        out.each([&](float &x, int i, int) { x *= scale[i]; });
    }
};

template <int FEATURES>
__global__ void __launch_bounds__(THREADS, 2)
    absorbed_attention(matrix<bf16> out, matrix<const bf16> q, matrix<const bf16> cache,
                       const int32_t *starts, const int32_t *lengths, int heads, float scale,
                       float cap) {
    if (BEFORE_SM80) return;
    constexpr int WIDTH = WARPS * FEATURES, AHEAD = absorbed_memory<FEATURES>::BUFFERS - 1;
    auto &memory = *reinterpret_cast<absorbed_memory<FEATURES> *>(shared_memory());
    const int warp = warp_index();
    const token_rows<const bf16> keys = {cache.row(starts[blockIdx.x]), cache.stride,
                                         lengths[blockIdx.x]};

    memory.request(AHEAD, {q.row(blockIdx.x), WIDTH, heads}, 0);
    UNROLL for (int tile = 0; tile < AHEAD; tile++) memory.request(tile, keys, tile * KEYS);
    cp_async_wait<AHEAD>();
    __syncthreads();
    own_tokens<bf16, HEADS, FEATURES, true> query(memory.tile_of(AHEAD, warp));
    running_heads<FEATURES> running;

    for (int tile = 0; tile * KEYS < keys.count; tile++) {
        cp_async_wait<AHEAD - 1>();
        __syncthreads(); /* This tile has come, and all have done with the one before. */
        memory.request((tile + AHEAD) % (AHEAD + 1), keys, (tile + AHEAD) * KEYS);
        const auto own_features = memory.tile_of(tile % (AHEAD + 1), warp);
        tile_scores scores = {};
        query.add_dots(scores, own_features);
        memory.sum_over_warps(scores, warp);
        const int left = keys.count - tile * KEYS - 2 * place_in_quad();
        scores.each([&](float &score, int, int j) {
            score *= scale;
            if (cap != 0) score = cap * tanhf(score / cap);
            if (column_step(j) >= left) score = -INFINITY;
        });
        running.weigh(scores);
        add_weighted(running.out, scores, own_features);
    }

    /* Every copy has arrived, and no warp reads another's tiles. */
    running.finish();
    memory.tile_of(0, warp).write_through({out.row(blockIdx.x) + warp * FEATURES, WIDTH, heads}, 0,
                                          running.out);
}

template <int FEATURES> void launch_absorbed(backend *backend, const cached_attention &job) {
    launch(backend, absorbed_attention<FEATURES>, blocks_for(job.q.rows, 1), THREADS,
           sizeof(absorbed_memory<FEATURES>), job.out, job.q, job.source.k,
           job.source.lookup.starts, job.source.lookup.lengths, job.heads,
           job.scale != 0 ? (float)job.scale : 1, (float)job.cap);
}

} // namespace

void cuda_attend_absorbed(backend *backend, const cached_attention *attention) {
    switch (attention->head_size / WARPS) {
    case 128: return launch_absorbed<128>(backend, *attention);
    case 192: return launch_absorbed<192>(backend, *attention);
    default: return launch_absorbed<256>(backend, *attention);
    }
}
