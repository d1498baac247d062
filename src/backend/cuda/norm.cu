/* norm.cu: dropout, the residual addition and RMSNorm, in one pass over memory each way. */
#include "backend/cuda/casts.cuh"
#include "backend/cuda/masks.cuh"

namespace {

/* What the forward and the backward both know. */
struct norm_rows {
    matrix<float> residual;
    float *inverse_rms;
    const float *scale;
    float scale_offset;
    token_mask masks;
    int64_t tokens;

    norm_rows(const residual_norm *norm)
        : residual(norm->residual), inverse_rms(static_cast<float *>(norm->inverse_rms.data)),
          scale(static_cast<const float *>(norm->scale.data)),
          scale_offset((float)norm->scale_offset), masks(norm->mask), tokens(norm->residual.rows) {}
    template <int N> DEVICE pack<N> gain(pack_size<N> n, int64_t column) const {
        return load(n, scale + column) + scale_offset;
    }
};

/* A warp's walk over a row, in which a lane has the same elements in the same order whether or not
 * they are aligned. So a norm that is recomputed from its residual has the same bits. */
template <class Body> DEVICE void walk_in_order(span run, Body body) {
    NO_UNROLL for (int64_t first = lane_index() * PACK; first < run.count; first += WARP * PACK) {
        if (first < run.packed) {
            body(first, pack_size<PACK>{});
            continue;
        }
        NO_UNROLL for (int64_t i = first; i < first + PACK && i < run.count; i++)
            body(i, pack_size<1>{});
    }
}

/* The second pass reads back, from the cache, what the same lane wrote in the first. */
template <class T, class Branch>
__global__ void normalize(span columns, norm_rows rows, matrix<T> normed, matrix<float> previous,
                          matrix<Branch> sublayer_out, float epsilon, activation_copy<T> copy) {
    const int64_t token = row_of_warp();
    if (token >= rows.tokens) return;
    const row_mask mask = rows.masks.row(token);
    float *residual = rows.residual.row(token);
    float squares = 0;
    walk_in_order(columns, [&](int64_t c, auto n) {
        auto sum = previous.data ? load(n, previous.row(token) + c) : filled(n, 0);
        if (sublayer_out.data) sum = sum + mask.apply(load(n, sublayer_out.row(token) + c), c);
        store(residual + c, sum);
        UNROLL for (const float x : sum.at) squares = fmaf(x, x, squares);
    });
    const float inverse_rms = 1 / sqrtf(warp_sum(squares) / (float)columns.count + epsilon);
    if (lane_index() == 0) rows.inverse_rms[token] = inverse_rms;
    walk_in_order(columns, [&](int64_t c, auto n) {
        const auto result = load(n, residual + c) * inverse_rms * rows.gain(n, c);
        store(normed.row(token) + c, result);
        copy.write(token, c, result);
    });
    copy.finish();
}

/* In the backward, a block walks a fixed set of rows, and a thread keeps the scale's gradient for
 * its own pack of columns in registers. The count of blocks fills an H100, and is the same on every
 * card so that the order of the sum is too. */
constexpr int BACKWARD_BLOCKS = CUDA_NORM_BLOCKS, BACKWARD_THREADS = CUDA_NORM_THREADS;

template <class T> struct norm_grads {
    matrix<T> d_sublayer_out, d_normed;
    matrix<float> d_residual;
    matrix<float> d_scale_parts; /* A row for each block. */
    float *row_dots;             /* NULL when one block spans a row, and finds its own. */
};

/* Each row's sum of d_normed * scale * residual / rms. */
template <class T>
__global__ void find_row_dots(span columns, norm_rows rows, norm_grads<T> grads) {
    const int64_t token = row_of_warp();
    if (token >= rows.tokens) return;
    const float inverse_rms = rows.inverse_rms[token];
    float dot = 0;
    walk(columns, lane_index(), WARP, [&](int64_t c, auto n) {
        const auto unit = load(n, rows.residual.row(token) + c) * inverse_rms;
        dot += (load(n, grads.d_normed.row(token) + c) * rows.gain(n, c) * unit).sum();
    });
    dot = warp_sum(dot);
    if (lane_index() == 0) grads.row_dots[token] = dot;
}

template <class T, int N>
__global__ void __launch_bounds__(BACKWARD_THREADS)
    normalize_backward(int64_t width, norm_rows rows, norm_grads<T> grads, gradient_copy<T> copy) {
    const pack_size<N> n;
    const int64_t c = (int64_t)(blockIdx.y * blockDim.x + threadIdx.x) * N;
    const bool is_inside = c < width;
    const pack<N> scale = is_inside ? rows.gain(n, c) : 0;
    pack<N> d_scale;
    for (int64_t token = blockIdx.x; token < rows.tokens; token += gridDim.x) {
        const float inverse_rms = rows.inverse_rms[token];
        pack<N> unit, d_normed, d_residual;
        if (is_inside) {
            d_residual = load(n, grads.d_residual.row(token) + c);
            d_normed = load(n, grads.d_normed.row(token) + c);
            unit = load(n, rows.residual.row(token) + c) * inverse_rms;
        }
        const row_mask mask = rows.masks.row(token); /* After the loads, which it would hold up. */
        const pack<N> d_unit = d_normed * scale;
        const float dot = grads.row_dots ? grads.row_dots[token] : block_sum((d_unit * unit).sum());
        if (!is_inside) continue;
        d_scale = d_scale + d_normed * unit;
        d_residual = d_residual + (d_unit - unit * (dot / (float)width)) * inverse_rms;
        store(grads.d_residual.row(token) + c, d_residual);
        const pack<N> d_sublayer_out = mask.apply(d_residual, c);
        store(grads.d_sublayer_out.row(token) + c, d_sublayer_out);
        copy.write(token, c, d_sublayer_out);
    }
    copy.finish();
    if (is_inside) store(grads.d_scale_parts.row(blockIdx.x) + c, d_scale);
}

/* The scratch memory holds these parts, then a dot for each token. */
tensor d_scale_parts_for(void *scratch, int64_t tokens, int64_t width) {
    return tensor_of(scratch, DTYPE_F32, min_of(tokens, BACKWARD_BLOCKS), width);
}

size_t backward_scratch_bytes(int64_t tokens, int64_t width) {
    return tensor_bytes(d_scale_parts_for(nullptr, tokens, width)) + (size_t)tokens * sizeof(float);
}

template <class T>
void launch_backward(struct backend *backend, const residual_norm_grads *d,
                     const residual_norm *norm, tensor parts) {
    const int64_t tokens = norm->residual.rows, width = norm->residual.cols;
    const span columns =
        span_over(width, {d->d_sublayer_out, d->d_residual, d->d_normed, norm->residual,
                          norm->scale, d->d_sublayer_out_cast.values});
    const bool is_packed = columns.packed == width;
    const int64_t pieces = is_packed ? width / PACK : width;
    const int threads = threads_for(pieces, BACKWARD_THREADS);
    const dim3 grid((unsigned)parts.rows, (unsigned)divide_up(pieces, threads));

    norm_grads<T> grads = {d->d_sublayer_out, d->d_normed, d->d_residual, parts, nullptr};
    if (grid.y > 1) {
        grads.row_dots = grads.d_scale_parts.data + tensor_count(parts);
        launch_warp_rows(backend, find_row_dots<T>, tokens, columns, norm, grads);
    }
    launch(backend, is_packed ? &normalize_backward<T, PACK> : &normalize_backward<T, 1>, grid,
           threads, BLOCK_REDUCTION_BYTES<float>, width, norm, grads, d->d_sublayer_out_cast);
}

} // namespace

void cuda_residual_norm(struct backend *backend, const struct residual_norm *norm) {
    const tensor previous = norm->previous.rows ? norm->previous : tensor{};
    const tensor sublayer_out = norm->sublayer_out.rows ? norm->sublayer_out : tensor{};
    const span columns =
        span_over(norm->residual.cols, {norm->normed, norm->residual, previous, sublayer_out,
                                        norm->scale, norm->normed_cast.values});
    with_element_type(backend->compute, [&](auto element) {
        using T = decltype(element);
        with_accum_or<T>(sublayer_out.type, [&](auto added) {
            launch_warp_rows(backend, normalize<T, decltype(added)>, norm->residual.rows, columns,
                             norm, norm->normed, previous, sublayer_out, norm->epsilon,
                             norm->normed_cast);
        });
    });
}

void cuda_residual_norm_backward(struct backend *backend, const struct residual_norm_grads *grads,
                                 const struct residual_norm *norm) {
    const int64_t tokens = norm->residual.rows, width = norm->residual.cols;
    REQUIRE(backward_scratch_bytes(tokens, width) <= backend->scratch_bytes);
    const tensor parts = d_scale_parts_for(backend->scratch, tokens, width);
    with_element_type(backend->compute, [&](auto element) {
        launch_backward<decltype(element)>(backend, grads, norm, parts);
    });
    cuda_sum_columns(backend, grads->d_scale, parts);
}
