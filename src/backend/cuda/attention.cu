/* attention.cu: chooses and launches the kernels of `attend` and `attend_backward`. */
#include "backend/cuda/attention_fused.cuh"

namespace {

/* Adds the parts into d_bias in a fixed order. A block takes a warp's width of one head's bias. */
__global__ void __launch_bounds__(COLUMN_THREADS)
    add_bias_parts(matrix<float> d_bias, bias_parts parts, const int32_t *offsets, int rows) {
    const int head = (int)blockIdx.y;
    const auto sum_of_row = [&](int64_t row, int64_t entry) {
        const int first = offsets[row], queries = offsets[row + 1] - first;
        float sum = 0;
        for (int block = 0; block * parts.block_queries < queries; block++)
            sum += parts.of(head, (int)row, first, block)[entry];
        return sum;
    };
    sum_down_columns<float>(blockIdx.x, rows, parts.width, sum_of_row,
                            [&](int64_t entry, float sum) { d_bias.row(head)[entry] += sum; });
}

void add_options(attention_job &job, const attention &a, const attention_grads &g) {
    const window own = attention_reach(&a);
    const side_keys &side = a.side;
    job.sets[OWN_KEYS] = {a.k, a.v, g.d_k, g.d_v, a.bias, a.keys, own.before, own.after, 1, {}};
    job.sets[SIDE_KEYS] = {side.k,
                           side.v,
                           g.d_side_k,
                           g.d_side_v,
                           side.bias,
                           side.keys,
                           ATTENTION_NO_LIMIT,
                           ATTENTION_NO_LIMIT,
                           side.bias.rows > 0 ? side.block_size : 1,
                           {}};
    job.set_count = attention_has_side_keys(&a) ? KEY_SETS : 1;
    job.group = attention_group(&a);
    job.scale = (float)attention_scale(&a);
    job.cap = (float)a.cap;
    job.inverse_cap = a.cap != 0 ? (float)(1 / a.cap) : 0;
}

attention_job job_of(const attention &forward, const attention_grads &grads) {
    attention_job job = {};
    job.out = forward.out;
    job.lse = forward.lse;
    job.q = forward.q;
    job.k = forward.k;
    job.v = forward.v;
    job.bias = forward.bias;
    job.queries = forward.queries;
    job.keys = forward.keys;
    job.heads = forward.heads;
    job.head_size = forward.head_size;
    job.first_head = forward.first_head;
    job.causal = forward.causal;
    job.dropout = forward.dropout;
    job.d_q = grads.d_q;
    job.d_k = grads.d_k;
    job.d_v = grads.d_v;
    job.d_bias = grads.d_bias;
    job.d_out = grads.d_out;
    if (job.bias.rows > 0) job.max_distance = (int)(job.bias.cols / 2);
    const double scale = job.dropout.threshold != 0 ? job.dropout.scale : 1;
    job.keep_scale = (float)scale;
    job.keep_rate = (float)(1 / scale);
    job.log2_keep_scale = (float)std::log2(scale);
    add_options(job, forward, grads);
    return job;
}

/* The scratch memory holds the notes, then the parts of each set's d_bias. */
void assign_scratch(attention_job &job, const backend *backend, int block_queries) {
    job.notes = static_cast<query_note *>(backend->scratch);
    float *end = reinterpret_cast<float *>(job.notes + (int64_t)job.heads * job.queries.tokens);
    const int count =
        (int)bias_parts::count_for(job.queries.tokens, job.queries.count, block_queries);
    for (key_set &set : job.sets) {
        set.parts = {end, count, 2 * job.max_distance + 1, block_queries};
        end += set.bias.rows * count * set.parts.width;
    }
    job.parts = job.sets[OWN_KEYS].parts;
    REQUIRE(static_cast<const void *>(end) <=
            static_cast<char *>(backend->scratch) + backend->scratch_bytes);
}

/* A back end in bf16 has already required a card and a build of sm_80 or later. */
bool rows_suit_tensor_cores(const attention_job &job) {
    constexpr int64_t LONGEST_STRIDE = 1 << 23; /* Offsets within a tile have 32 bits. */
    const key_set &side = job.sets[SIDE_KEYS];
    for (const tensor &t : {job.q, job.k, job.v, job.out, job.d_q, job.d_k, job.d_v, job.d_out,
                            side.k, side.v, side.d_k, side.d_v})
        if (!rows_are_aligned(t) || t.stride % PACK != 0 || t.stride > LONGEST_STRIDE) return false;
    return true;
}

attention_kernels choose_kernels(const backend *backend, const attention &a,
                                 const attention_job &job) {
    const cuda_attention_family family = cuda_attention_family_of(&a, job.q.type);
    if (family == CUDA_PORTABLE || !rows_suit_tensor_cores(job))
        return portable_attention_kernels(job);
    if (family == CUDA_GENERAL) return general_attention_kernels(job);
    const sm_memory sm = cuda_context_of(backend)->sm;
    return {fused_attention_forward(job, sm), fused_attention_queries_backward(job, sm),
            fused_attention_keys_backward(job, sm)};
}

/* Gives each of the `owned` tokens to a block, in as many launches as a grid's depth requires. */
void launch_over(backend *backend, const attention_kernel &kernel, attention_job job,
                 const sequences &owned, int heads) {
    constexpr int DEEPEST_GRID = 65535;
    const int64_t blocks = divide_up(owned.longest, kernel.block_tokens) * kernel.slices;
    for (job.first_row = 0; job.first_row < owned.count; job.first_row += DEEPEST_GRID) {
        const int32_t *offsets = owned.host_offsets + job.first_row;
        int rows = std::min(DEEPEST_GRID, owned.count - job.first_row);
        while (rows > 0 && offsets[rows - 1] == offsets[rows]) rows--; /* Empty, so no blocks. */
        launch(backend, kernel.function, dim3((unsigned)blocks, (unsigned)heads, (unsigned)rows),
               kernel.threads, kernel.shared_bytes, job);
    }
}

} // namespace

void cuda_attend(backend *backend, const attention *attention) {
    const attention_job job = job_of(*attention, {});
    launch_over(backend, choose_kernels(backend, *attention, job).forward, job, job.queries,
                job.heads);
}

void cuda_attend_backward(backend *backend, const attention_grads *grads,
                          const attention *attention) {
    attention_job job = job_of(*attention, *grads);
    const attention_kernels kernels = choose_kernels(backend, *attention, job);
    assign_scratch(job, backend, kernels.queries_backward.block_tokens);
    launch_over(backend, kernels.queries_backward, job, job.queries, job.heads);
    for (job.owned_set = 0; job.owned_set < job.set_count; job.owned_set++) {
        const key_set &set = job.sets[job.owned_set];
        launch_over(backend, kernels.keys_backward, job, set.keys, job.heads / job.group);
        if (set.bias.rows == 0) continue;
        const dim3 grid((unsigned)divide_up(set.parts.width, WARP), (unsigned)job.heads);
        launch(backend, add_bias_parts, grid, COLUMN_THREADS, COLUMN_REDUCTION_BYTES<float>,
               job.owned_set == SIDE_KEYS ? grads->d_side_bias : grads->d_bias, set.parts,
               job.queries.offsets, job.queries.count);
    }
}
