/* attention_passes.cuh: what each of T5's three fused kernels shares with its counterpart in
 * attention_general.cu. */
#pragma once
#include "backend/cuda/attention_bias_gradient.cuh"

/* ---- Forward ---- */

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

/* ---- The queries' backward ---- */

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

/* ---- The keys' backward ---- */

/* Both gradients of a larger head would not fit the registers, so several blocks share it. */
constexpr int MOST_FEATURES = 128;
template <class Tiling> constexpr int SLICES = (Tiling::HEAD_SIZE - 1) / MOST_FEATURES + 1;

template <class Tiling> struct query_buffer {
    token_store<Tiling, Tiling::COLUMNS> q, d_out;
    query_note notes[Tiling::COLUMNS];
};

template <class Tiling, bool BIASED> struct keys_memory {
    token_store<Tiling, Tiling::ROWS> k, v;
    query_buffer<Tiling> queries[Tiling::BUFFERS];
    bias_table<Tiling, BIASED> bias;
};

/* The walk over the queries of a block that owns keys. */
template <class Tiling> struct query_walk {
    using T = typename Tiling::element;

    const attention_job &job;
    const attention_block &block;
    query_buffer<Tiling> *buffers;
    token_transfer<Tiling, Tiling::COLUMNS> next_q = {}, next_d_out = {};
    query_note next_note = {};

    DEVICE query_buffer<Tiling> &buffer(int first) const {
        return buffers[(unsigned)first / Tiling::COLUMNS % Tiling::BUFFERS];
    }
    /* Also closes the group of whatever the block has requested before. */
    DEVICE void request(int first) {
        if (first < block.queries.count) {
            next_q.request(buffer(first).q, block.of_queries<const T>(job.q), first);
            next_d_out.request(buffer(first).d_out, block.of_queries<const T>(job.d_out), first);
            if (thread_index() < Tiling::COLUMNS) request_note(first);
        }
        if constexpr (Tiling::ASYNCHRONOUS) cp_async_commit();
    }
    DEVICE void request_note(int first) {
        query_note *note = Tiling::ASYNCHRONOUS ? buffer(first).notes + thread_index() : &next_note;
        if (first + thread_index() < block.queries.count) {
            const query_note *source = block.notes(job) + first + thread_index();
            if constexpr (Tiling::ASYNCHRONOUS)
                cp_async(note, source, true);
            else
                *note = *source;
        } else {
            *note = fused_note_of_no_query();
        }
    }
    /* Waits for the tile at `first` and requests the next. */
    DEVICE void arrive_at(int first) {
        await_requests<Tiling>();
        if constexpr (!Tiling::ASYNCHRONOUS) {
            next_q.land(buffer(first).q);
            next_d_out.land(buffer(first).d_out);
            if (thread_index() < Tiling::COLUMNS) buffer(first).notes[thread_index()] = next_note;
            __syncthreads();
        }
        request(first + Tiling::COLUMNS);
    }
};
