/* heads.cu: the ops that can treat each head by itself: RMSNorm in place, and rotary positions. */
#include "backend/cuda/reduce.cuh"

namespace {

/* ---- RMSNorm. A warp has a group, and each lane writes only the elements that it has read ---- */

template <class T> struct groups {
    matrix<T> input;
    float *inverse_rms;
    const float *scale;
    float scale_offset;
    int64_t width, per_token, tokens;

    groups(const rms_norm *norm)
        : input(norm->input), inverse_rms(static_cast<float *>(norm->inverse_rms.data)),
          scale(static_cast<const float *>(norm->scale.data)),
          scale_offset((float)norm->scale_offset), width(norm->scale.cols),
          per_token(norm->x.cols / width), tokens(norm->x.rows) {}
    template <class U> DEVICE U *find(matrix<U> x, int64_t group) const {
        return x.row(group / per_token) + group % per_token * width;
    }
    template <int N> DEVICE pack<N> gain(pack_size<N> n, int64_t column) const {
        return load(n, scale + column) + scale_offset;
    }
};

/* The first `count` columns, in packs only if none of those would lie across two groups. */
span span_in_groups(int64_t count, const rms_norm *norm, tensor x) {
    return norm->scale.cols % PACK ? span{count, 0}
                                   : span_over(count, {x, norm->input, norm->scale});
}

template <class T>
__global__ void normalize(span columns, matrix<T> whole, groups<T> all, float epsilon) {
    const int64_t group = row_of_warp();
    if (group >= all.tokens * all.per_token) return;
    T *x = all.find(whole, group), *input = all.input.data ? all.find(all.input, group) : nullptr;
    float squares = 0;
    walk(columns, lane_index(), WARP, [&](int64_t c, auto n) {
        const auto values = load(n, x + c);
        if (input) store(input + c, values);
        squares += (values * values).sum();
    });
    const float inverse_rms = 1 / sqrtf(warp_sum(squares) / (float)columns.count + epsilon);
    if (all.inverse_rms && lane_index() == 0) all.inverse_rms[group] = inverse_rms;
    walk(columns, lane_index(), WARP,
         [&](int64_t c, auto n) { store(x + c, load(n, x + c) * inverse_rms * all.gain(n, c)); });
}

/* Row blockIdx.x of `parts` gets the sums of every gridDim.x-th token, with the groups apart. */
template <class T, class Input>
__global__ void sum_scale_grads(span columns, matrix<float> parts, matrix<T> d_x,
                                groups<Input> all) {
    walk_row(columns, [&](int64_t c, auto n) {
        const float *inverse_rms = all.inverse_rms + c / all.width;
        auto sum = filled(n, 0);
        NO_UNROLL for (int64_t token = blockIdx.x; token < all.tokens; token += gridDim.x) {
            const auto unit =
                load(n, all.input.row(token) + c) * inverse_rms[token * all.per_token];
            sum = sum + load(n, d_x.row(token) + c) * unit;
        }
        store(parts.row(blockIdx.x) + c, sum);
    });
}

template <class T, class Input>
__global__ void normalize_backward(span columns, matrix<T> d_x, groups<Input> all) {
    const int64_t group = row_of_warp();
    if (group >= all.tokens * all.per_token) return;
    T *d = all.find(d_x, group);
    const Input *input = all.find(all.input, group);
    const float inverse_rms = all.inverse_rms[group];
    float dot = 0;
    walk(columns, lane_index(), WARP, [&](int64_t c, auto n) {
        dot += (load(n, d + c) * all.gain(n, c) * (load(n, input + c) * inverse_rms)).sum();
    });
    const float projection = warp_sum(dot) / (float)columns.count * inverse_rms;
    walk(columns, lane_index(), WARP, [&](int64_t c, auto n) {
        const auto across = load(n, d + c) * all.gain(n, c) - load(n, input + c) * projection;
        store(d + c, across * inverse_rms);
    });
}

template <class T, class Input>
void launch_backward(struct backend *backend, tensor d_x, tensor d_scale, const rms_norm *norm) {
    const int64_t width = norm->scale.cols, per_token = d_x.cols / width;
    if (d_scale.rows) {
        const tensor parts =
            tensor_of(backend->scratch, DTYPE_F32, min_of(d_x.rows, CUDA_NORM_BLOCKS), d_x.cols);
        REQUIRE(tensor_bytes(parts) <= backend->scratch_bytes);
        launch_rows(backend, sum_scale_grads<T, Input>, parts.rows,
                    span_in_groups(d_x.cols, norm, d_x), parts, d_x, norm);
        cuda_sum_columns(backend, d_scale,
                         tensor_of(parts.data, DTYPE_F32, parts.rows * per_token, width));
    }
    launch_warp_rows(backend, normalize_backward<T, Input>, d_x.rows * per_token,
                     span_in_groups(width, norm, d_x), d_x, norm);
}

/* ---- Rotary positions. A thread has one pair of features, in every head of a token ---- */

struct positions {
    const int32_t *lengths, *offsets;
    int32_t count;

    DEVICE int32_t of(int32_t token) const {
        if (lengths) return lengths[token] - 1;
        int32_t first = 0; /* The last sequence that starts no later than the token. */
        for (int32_t end = count; end - first > 1;) {
            const int32_t middle = (first + end) / 2;
            if (offsets[middle] <= token)
                first = middle;
            else
                end = middle;
        }
        return token - offsets[first];
    }
};

/* Angles are found in double, in turns: at position 10,000 a float would be off by a thousandth. */
template <class T>
__global__ void rotate(span pairs, matrix<T> x, int64_t cols, positions at, double turns_per_token,
                       double log2_ratio) {
    const double first_turns = turns_per_token * at.of((int32_t)blockIdx.x);
    T *row = x.row(blockIdx.x);
    walk_row(pairs, [&](int64_t j, auto) {
        const double turns = first_turns * exp2(log2_ratio * (double)j);
        float sine, cosine;
        sincospif((float)(2 * (turns - rint(turns))), &sine, &cosine);
        for (int64_t c = j; c < cols; c += 2 * pairs.count) {
            const float u = load(row + c), v = load(row + c + pairs.count);
            store(row + c, u * cosine - v * sine);
            store(row + c + pairs.count, v * cosine + u * sine);
        }
    });
}

} // namespace

void cuda_rms_norm(struct backend *backend, const struct rms_norm *norm) {
    const tensor x = norm->x;
    with_element_type(x.type, [&](auto element) {
        launch_warp_rows(backend, normalize<decltype(element)>,
                         x.rows * (x.cols / norm->scale.cols),
                         span_in_groups(norm->scale.cols, norm, x), x, norm, norm->epsilon);
    });
}

void cuda_rms_norm_backward(struct backend *backend, tensor d_x, tensor d_scale,
                            const struct rms_norm *norm) {
    with_element_type(backend->compute, [&](auto element) {
        using T = decltype(element);
        with_accum_or<T>(norm->input.type, [&](auto input) {
            launch_backward<T, decltype(input)>(backend, d_x, d_scale, norm);
        });
    });
}

void cuda_rotate(struct backend *backend, const struct rotation *r) {
    const int64_t half = r->head_size / 2;
    const positions at = {r->lengths, r->sequences.offsets, r->sequences.count};
    with_element_type(backend->compute, [&](auto element) {
        launch_rows(backend, rotate<decltype(element)>, r->x.rows, span{half, 0}, r->x, r->x.cols,
                    at, r->rate / (2 * M_PI), -log2(r->base) / (double)half);
    });
}
