/* adafactor.cu: Adafactor's moments and its step, which follow adafactor_sums.cu. */
#include "backend/cuda/updates.cuh"

namespace {

constexpr float FLOOR = (float)ADAFACTOR_FLOOR;

/* One side of a factored second moment. */
struct factor {
    float *average, *sums;
    int32_t whole, first, count; /* The whole side, and the local shard's range in it. */
};

struct adafactor_tensor : updated_tensor {
    float *v;
    factor row, column; /* Their averages are NULL unless it is factored. */
    double per_element; /* 1 / the elements of the whole. */
};

using adafactor_batch = batch<adafactor_tensor>;

struct adafactor_rule {
    decay second;
    float grad_scale, learning_rate;
    bool scale_by_parameter;

    adafactor_rule(const update_rule &rule)
        : second(rule.beta2), grad_scale((float)rule.grad_scale),
          learning_rate((float)rule.learning_rate), scale_by_parameter(rule.scale_by_parameter) {}
};

adafactor_tensor describe(const update &u, const update_rule &rule) {
    const auto side = [](tensor average, tensor sums, int64_t first, int64_t count) {
        return factor{floats_of(average), floats_of(sums), (int32_t)average.cols, (int32_t)first,
                      (int32_t)count};
    };
    adafactor_tensor t = {tensor_to_update(u, rule), floats_of(u.v),
                          side(u.row, u.row_sums, u.first_row, u.grad.rows),
                          side(u.column, u.column_sums, u.first_col, u.grad.cols),
                          1 / (double)u.whole_count};
    /* A pack must lie within one row, and find its columns' factors aligned. */
    if (t.row.average && (u.grad.cols % PACK != 0 ||
                          !rows_are_aligned(tensor_cols(u.column, u.first_col, u.grad.cols))))
        t.elements.packed = 0;
    return t;
}

template <class Run>
void in_adafactor_batches(const update *updates, int count, const update_rule *rule, Run run) {
    in_batches(
        count, [&](int i) { return describe(updates[i], *rule); }, run);
}

/* ---- The factors: a block for each tensor ---- */

DEVICE void move_factor(const factor &side, int32_t terms, const adafactor_rule &rule) {
    for (int i = (int)threadIdx.x; i < side.whole; i += BATCH_THREADS) {
        const float sum = side.sums[i] * rule.grad_scale * rule.grad_scale;
        const pack<1> target = sum / (float)terms + FLOOR;
        store(side.average + i, rule.second.moved(pack<1>(side.average[i]), target));
    }
}

__global__ void move_factors(adafactor_batch tensors, adafactor_rule rule) {
    const adafactor_tensor t = tensors.items[blockIdx.x];
    if (!t.row.average) return;
    move_factor(t.row, t.column.whole, rule);
    move_factor(t.column, t.row.whole, rule);
}

__global__ void find_row_means(adafactor_batch tensors, batch_scratch *scratch) {
    const factor row = tensors.items[blockIdx.x].row;
    if (!row.average) return;
    double sum = 0;
    for (int i = (int)threadIdx.x; i < row.whole; i += BATCH_THREADS) sum += row.average[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) scratch->row_means[blockIdx.x] = (float)(sum / row.whole);
}

void launch_row_means(struct backend *backend, const adafactor_batch &tensors) {
    launch(backend, find_row_means, blocks_for(tensors.map.count, 1), BATCH_THREADS,
           BLOCK_REDUCTION_BYTES<double>, tensors, batch_scratch_of(backend));
}

/* ---- The direction U, and the step along it ---- */

template <int N> DEVICE pack<N> inverse_roots(const pack<N> &x) {
    return x.map([](float at) { return rsqrtf(at); });
}

template <int N>
DEVICE pack<N> factored_direction(const adafactor_tensor &t, int64_t i, const pack<N> &g,
                                  float row_mean) {
    const int64_t row = i / t.column.count, column = i - row * t.column.count;
    const float of_row = rsqrtf(t.row.average[t.row.first + row]) * sqrtf(row_mean);
    const pack<N> of_columns = load(pack_size<N>{}, t.column.average + t.column.first + column);
    return g * of_row * inverse_roots(of_columns);
}

__global__ void measure_directions(adafactor_batch tensors, adafactor_rule rule,
                                   batch_scratch *scratch) {
    const block_place place(tensors.map);
    const adafactor_tensor t = tensors.items[place.tensor];
    const float row_mean = t.row.average ? scratch->row_means[place.tensor] : 0;
    double squares = 0;
    place.walk_tensor(t.elements, [&](int64_t i, auto n) {
        auto u = load(n, t.grad + i) * rule.grad_scale;
        if (t.row.average) {
            u = factored_direction(t, i, u, row_mean);
        } else {
            const auto v = rule.second.moved(load(n, t.v + i), u * u + FLOOR);
            store(t.v + i, v);
            u = u * inverse_roots(v);
        }
        squares += (u * u).sum();
    });
    leave_part(scratch, squares);
}

template <class T>
__global__ void step(adafactor_batch tensors, adafactor_rule rule, matrix<double> squares,
                     batch_scratch *scratch) {
    const block_place place(tensors.map);
    const adafactor_tensor t = tensors.items[place.tensor];
    const float row_mean = t.row.average ? scratch->row_means[place.tensor] : 0;
    const auto rms = [&](int of) {
        return sqrtf((float)(squares.row(of)[place.tensor] * t.per_element));
    };
    const float scale = rule.scale_by_parameter ? fmaxf((float)ADAFACTOR_LEAST_SCALE, rms(1)) : 1;
    const float size = rule.learning_rate * scale / fmaxf(1, rms(0));
    double master_squares = 0;
    place.walk_tensor(t.elements, [&](int64_t i, auto n) {
        const auto old = load(n, t.master + i);
        const auto g = load(n, t.grad + i) * rule.grad_scale;
        const auto u = t.row.average ? factored_direction(t, i, g, row_mean)
                                     : g * inverse_roots(load(n, t.v + i));
        const auto stepped = t.take_step<T>(i, old, u * size);
        master_squares += (stepped * stepped).sum();
    });
    leave_part(scratch, master_squares);
}

} // namespace

void cuda_adafactor_moments(struct backend *backend, tensor squares, const struct update *updates,
                            int count, const struct update_rule *rule) {
    in_adafactor_batches(updates, count, rule, [&](adafactor_batch &some, int first) {
        const dim3 grid = some.assign_elements();
        launch(backend, move_factors, blocks_for(some.map.count, 1), BATCH_THREADS, 0, some, *rule);
        launch_row_means(backend, some);
        launch(backend, measure_directions, grid, BATCH_THREADS, BLOCK_REDUCTION_BYTES<double>,
               some, *rule, batch_scratch_of(backend));
        cuda_add_parts(backend, static_cast<double *>(squares.data) + first, some.map);
    });
}

void cuda_adafactor_step(struct backend *backend, const struct update *updates, int count,
                         const struct update_rule *rule, tensor squares) {
    in_adafactor_batches(updates, count, rule, [&](adafactor_batch &some, int first) {
        const dim3 grid = some.assign_elements();
        launch_row_means(backend, some);
        with_element_type(backend->compute, [&](auto element) {
            launch(backend, step<decltype(element)>, grid, BATCH_THREADS,
                   BLOCK_REDUCTION_BYTES<double>, some, *rule,
                   tensor_cols(squares, first, some.map.count), batch_scratch_of(backend));
        });
        cuda_add_parts(backend, static_cast<double *>(squares.data) + squares.stride + first,
                       some.map);
    });
}
