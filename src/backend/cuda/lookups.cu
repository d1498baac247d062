/* lookups.cu: ops that pick rows by index: embeddings, the position bias and the KV cache. */
#include "backend/cuda/spans.cuh"

namespace {

/* This rank's TP shard of the vocabulary. */
template <class T> struct vocabulary : matrix<T> {
    int64_t first_id, count;

    vocabulary(tensor table, int32_t first)
        : matrix<T>(table), first_id(first), count(table.rows) {}
    DEVICE bool holds(int32_t id) const { return id >= first_id && id < first_id + count; }
    DEVICE T *entry(int32_t id) const { return this->row(id - first_id); }
};

template <class T>
__global__ void embed(span columns, matrix<T> y, vocabulary<T> table, const int32_t *ids) {
    const int64_t token = blockIdx.x;
    const int32_t id = ids[token];
    walk_row(columns, [&](int64_t c, auto n) {
        store(y.row(token) + c, table.holds(id) ? load(n, table.entry(id) + c) : filled(n, 0));
    });
}

/* The backward cuts the sorted tokens into chunks, so that a frequent id is shared by many blocks.
 * A run of one id is added to the table by the chunk where it starts. Each later chunk that it
 * reaches leaves a carry, and a second kernel adds those in order. */
constexpr int CHUNK = CUDA_EMBED_CHUNK;

struct sorted_tokens {
    const int32_t *ids, *order;
    int count;

    DEVICE int32_t id(int place) const { return ids[order[place]]; }
    DEVICE bool continues_into(int chunk) const {
        return chunk > 0 && id(chunk * CHUNK - 1) == id(chunk * CHUNK);
    }
    /* The chunk after the last one that starts with the same id as `chunk`. */
    DEVICE int end_of_run(int chunk) const {
        int inside = chunk, outside = (count + CHUNK - 1) / CHUNK;
        while (outside - inside > 1) {
            const int middle = (inside + outside) / 2;
            (id(middle * CHUNK) == id(chunk * CHUNK) ? inside : outside) = middle;
        }
        return outside;
    }
};

template <class T>
__global__ void add_chunks(span columns, vocabulary<float> d_table, matrix<float> carries,
                           matrix<T> d_y, sorted_tokens tokens) {
    const int chunk = (int)blockIdx.x, first = chunk * CHUNK;
    const int end = min(first + CHUNK, tokens.count);
    const bool continues = tokens.continues_into(chunk);
    walk_row(columns, [&](int64_t c, auto n) {
        auto sum = filled(n, 0);
        for (int place = first; place < end; place++) {
            const int32_t id = tokens.id(place);
            if (!d_table.holds(id)) continue;
            sum = sum + load(n, d_y.row(tokens.order[place]) + c);
            if (place + 1 < end && tokens.id(place + 1) == id) continue;
            if (continues && id == tokens.id(first))
                store(carries.row(chunk) + c, sum);
            else
                add_into(d_table.entry(id) + c, sum);
            sum = 0;
        }
    });
}

__global__ void add_carries(span columns, vocabulary<float> d_table, matrix<float> carries,
                            sorted_tokens tokens) {
    const int chunk = (int)blockIdx.x;
    const int32_t id = tokens.id(chunk * CHUNK);
    if (!d_table.holds(id) || !tokens.continues_into(chunk)) return;
    const bool is_first_carry = chunk == 1 || tokens.id((chunk - 1) * CHUNK - 1) != id;
    if (!is_first_carry) return;
    const int end = tokens.end_of_run(chunk);
    walk_row(columns, [&](int64_t c, auto n) {
        auto sum = filled(n, 0);
        for (int from = chunk; from < end; from++) sum = sum + load(n, carries.row(from) + c);
        add_into(d_table.entry(id) + c, sum);
    });
}

tensor carries_for(void *scratch, int64_t tokens, int64_t width) {
    return tensor_of(scratch, DTYPE_F32, divide_up(tokens, CHUNK), round_up(width, PACK));
}

__global__ void spread_bias(span distances, matrix<float> bias, matrix<float> table,
                            const int32_t *buckets) {
    const int64_t head = blockIdx.x;
    walk_row(distances, [&](int64_t i, auto) { bias.row(head)[i] = table.row(buckets[i])[head]; });
}

__global__ void spread_bias_backward(span heads, matrix<float> d_table, matrix<float> d_bias,
                                     const int32_t *buckets, int64_t distances) {
    const int32_t bucket = (int32_t)blockIdx.x;
    walk_row(heads, [&](int64_t head, auto) {
        float sum = 0;
        for (int64_t i = 0; i < distances; i++)
            if (buckets[i] == bucket) sum += d_bias.row(head)[i];
        d_table.row(bucket)[head] += sum;
    });
}

template <class T>
__global__ void scatter_rows(span columns, matrix<T> cache, matrix<T> x, const int32_t *rows) {
    const int64_t token = blockIdx.x;
    T *to = cache.row(rows[token]);
    walk_row(columns, [&](int64_t c, auto n) { store(to + c, load(n, x.row(token) + c)); });
}

} // namespace

void cuda_embed(struct backend *backend, tensor y, tensor table, const int32_t *ids,
                int32_t first_id) {
    with_element_type(backend->compute, [&](auto element) {
        using T = decltype(element);
        launch_rows(backend, embed<T>, y.rows, span_over(y.cols, {y, table}), y,
                    vocabulary<T>(table, first_id), ids);
    });
}

void cuda_embed_backward(struct backend *backend, tensor d_table, tensor d_y, const int32_t *ids,
                         const int32_t *order, int32_t first_id) {
    const tensor carries = carries_for(backend->scratch, d_y.rows, d_y.cols);
    REQUIRE(tensor_bytes(carries) <= backend->scratch_bytes);
    const span columns = span_over(d_y.cols, {d_table, d_y});
    const vocabulary<float> table(d_table, first_id);
    const sorted_tokens tokens = {ids, order, (int)d_y.rows};
    with_element_type(backend->compute, [&](auto element) {
        launch_rows(backend, add_chunks<decltype(element)>, carries.rows, columns, table, carries,
                    d_y, tokens);
    });
    launch_rows(backend, add_carries, carries.rows, columns, table, carries, tokens);
}

void cuda_spread_bias(struct backend *backend, tensor bias, tensor table, const int32_t *buckets) {
    launch_rows(backend, spread_bias, bias.rows, span{bias.cols, 0}, bias, table, buckets);
}

void cuda_spread_bias_backward(struct backend *backend, tensor d_table, tensor d_bias,
                               const int32_t *buckets) {
    launch_rows(backend, spread_bias_backward, d_table.rows, span{d_bias.rows, 0}, d_table, d_bias,
                buckets, d_bias.cols);
}

void cuda_scatter_rows(struct backend *backend, tensor cache, tensor x, const int32_t *rows) {
    with_element_type(backend->compute, [&](auto element) {
        launch_rows(backend, scatter_rows<decltype(element)>, x.rows, span_over(x.cols, {cache, x}),
                    cache, x, rows);
    });
}
