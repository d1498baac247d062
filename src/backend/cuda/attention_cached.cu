/* attention_cached.cu: decoding, where one query attends to its rows of the KV cache.
 *
 * The cost is that of reading k and v once. A block takes one head of one query. Its threads form
 * teams, each just wide enough to hold a key at 8 features a thread; the teams take the keys in
 * turn, each with an online softmax of its own, and are merged at the end. */
#include "backend/cuda/attention_job.cuh"

namespace {

constexpr int THREADS = 128, FEATURES = 8;
constexpr int WIDEST_TEAM = 32; /* Larger heads take several blocks. */
constexpr int KEYS_AT_ONCE = 4; /* For each team, so that many loads are in flight. */

template <class T> struct alignas(16) feature_group { T at[FEATURES]; };

/* Features `first` onwards of a head. A group that straddles the head's end is filled with zeros,
 * and one wholly past it is meaningless. They stay unconverted, so that nothing waits for them. */
template <class T, bool ALIGNED>
DEVICE feature_group<T> read_features(const T *head, int first, int head_size) {
    if constexpr (ALIGNED) {
        return *reinterpret_cast<const feature_group<T> *>(head + min(first, head_size - FEATURES));
    } else {
        feature_group<T> group;
        UNROLL for (int f = 0; f < FEATURES; f++) {
            group.at[f] = first + f < head_size ? head[first + f] : from_float<T>(0);
        }
        return group;
    }
}

/* One thread's share of a softmax over some keys, not yet divided by its sum. */
struct running_softmax {
    float highest, sum, weighted[FEATURES];

    DEVICE void raise_to(float score) {
        if (!(score > highest)) return;
        const float rescale = expf(highest - score);
        highest = score;
        sum *= rescale;
        UNROLL for (int f = 0; f < FEATURES; f++) weighted[f] *= rescale;
    }
    template <class T> DEVICE void add(float score, const feature_group<T> &value) {
        raise_to(score);
        const float weight = expf(score - highest);
        sum += weight;
        UNROLL for (int f = 0; f < FEATURES; f++) weighted[f] += weight * to_float(value.at[f]);
    }
};

/* The result for one of the features that a team holds. */
DEVICE float merge_teams(const running_softmax *threads, int team_size, int feature) {
    const running_softmax *holders = threads + feature / FEATURES;
    float highest = -INFINITY, sum = 0, weighted = 0;
    for (int i = 0; i < THREADS; i += team_size) highest = fmaxf(highest, holders[i].highest);
    for (int i = 0; i < THREADS; i += team_size) {
        const float rescale = expf(holders[i].highest - highest);
        sum += rescale * holders[i].sum;
        weighted += rescale * holders[i].weighted[feature % FEATURES];
    }
    return weighted / sum;
}

/* The query (blockIdx.x) and head (blockIdx.y) of this block. */
template <class T, bool ALIGNED> struct cached_query {
    const cached_attention &job;
    int start, length;

    DEVICE explicit cached_query(const cached_attention &all)
        : job(all), start(all.starts[blockIdx.x]), length(all.lengths[blockIdx.x]) {}

    DEVICE T *head_in(const tensor &t, int64_t row) const {
        return static_cast<T *>(t.data) + row * t.stride + (int)blockIdx.y * job.head_size;
    }
    DEVICE feature_group<T> read(const tensor &t, int64_t row, int first_feature) const {
        return read_features<T, ALIGNED>(head_in(t, row), first_feature, job.head_size);
    }
    /* Keys past the last are read as the last, and left out later. */
    DEVICE int cache_row(int key) const {
        const int index = start + min(key, length - 1);
        return job.block_table ? job.block_table[index] : index;
    }
    DEVICE float bias(int key) const {
        if (job.bias.rows == 0) return 0;
        const int max_distance = (int)job.bias.cols / 2;
        const float *table = static_cast<const float *>(job.bias.data) + blockIdx.y * job.bias.cols;
        return table[max_distance + clamped(key - (length - 1), -max_distance, 0)];
    }
    /* Adds to each of `dots` the product of the query and a key over one group of features. */
    DEVICE void add_dots(float (&dots)[KEYS_AT_ONCE], const int (&rows)[KEYS_AT_ONCE],
                         int first_feature) const {
        const feature_group<T> q = read(job.q, blockIdx.x, first_feature);
        UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) {
            const feature_group<T> k = read(job.k, rows[n], first_feature);
            UNROLL for (int f = 0; f < FEATURES; f++) {
                dots[n] += to_float(q.at[f]) * to_float(k.at[f]);
            }
        }
    }
};

template <class T, bool ALIGNED>
__global__ void __launch_bounds__(THREADS)
    cached_attention_kernel(cached_attention job, int team_size) {
    const cached_query<T, ALIGNED> query(job);
    const int teams = THREADS / team_size, team = thread_index() / team_size;
    const int span = team_size * FEATURES, own_feature = thread_index() % team_size * FEATURES;
    const int first_result = (int)blockIdx.z * span;

    running_softmax softmax = {-INFINITY, 0, {}};
    for (int first_key = 0; first_key < query.length; first_key += teams * KEYS_AT_ONCE) {
        int rows[KEYS_AT_ONCE];
        feature_group<T> values[KEYS_AT_ONCE];
        UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) {
            rows[n] = query.cache_row(first_key + n * teams + team);
            values[n] = query.read(job.v, rows[n], first_result + own_feature);
        }
        float dots[KEYS_AT_ONCE] = {};
        NO_UNROLL for (int f = own_feature; f < job.head_size; f += span)
            query.add_dots(dots, rows, f);
        for (int mask = 1; mask < team_size; mask *= 2)
            UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) dots[n] += shuffle_xor(dots[n], mask);
        UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) {
            const int key = first_key + n * teams + team;
            if (key < query.length) softmax.add(dots[n] + query.bias(key), values[n]);
        }
    }

    running_softmax *threads = reinterpret_cast<running_softmax *>(shared_memory());
    threads[thread_index()] = softmax;
    __syncthreads();
    T *out = query.head_in(job.out, blockIdx.x) + first_result;
    for (int f = thread_index(); f < min(span, job.head_size - first_result); f += THREADS)
        store(out + f, merge_teams(threads, team_size, f));
}

template <class T> void launch_cached(backend *backend, const cached_attention &job) {
    int team_size = 1;
    while (team_size < WIDEST_TEAM && team_size * FEATURES < job.head_size) team_size *= 2;
    const bool aligned = job.head_size % FEATURES == 0 && rows_are_aligned(job.q) &&
                         rows_are_aligned(job.k) && rows_are_aligned(job.v);
    const dim3 grid((unsigned)job.q.rows, (unsigned)job.heads,
                    (unsigned)divide_up(job.head_size, team_size * FEATURES));
    launch(backend, aligned ? cached_attention_kernel<T, true> : cached_attention_kernel<T, false>,
           grid, THREADS, THREADS * sizeof(running_softmax), job, team_size);
}

} // namespace

void cuda_attend_cached(backend *backend, const cached_attention *attention) {
    with_element_type(attention->q.type,
                      [&](auto element) { launch_cached<decltype(element)>(backend, *attention); });
}
