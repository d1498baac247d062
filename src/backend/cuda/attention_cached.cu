/* attention_cached.cu: decoding, where a query attends to its rows of the KV cache.
 *
 * The cost is that of reading k and v once. A block takes one key head, and a few of the members
 * that read it: the heads that share it, of the beams that share a source. Its threads form teams,
 * each just wide enough to hold a key at 8 features a thread; the teams take the keys in turn, each
 * with an online softmax of its own for each member, and are merged at the end. */
#include "backend/cuda/attention_job.cuh"

#include <initializer_list>

namespace {

constexpr int FEATURES = CUDA_CACHED_FEATURES, KEYS_AT_ONCE = CUDA_CACHED_KEYS;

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
    DEVICE void add(float score, const float (&value)[FEATURES]) {
        const float weight = expf(score - highest);
        sum += weight;
        UNROLL for (int f = 0; f < FEATURES; f++) weighted[f] += weight * value[f];
    }
};

/* The result for one of the features that a team holds. */
DEVICE float merge_teams(const running_softmax *threads, const cached_blocks &by, int feature) {
    const running_softmax *holders = threads + feature / FEATURES;
    float highest = -INFINITY, sum = 0, weighted = 0;
    for (int i = 0; i < by.threads; i += by.team_size) highest = fmaxf(highest, holders[i].highest);
    for (int i = 0; i < by.threads; i += by.team_size) {
        const float rescale = expf(holders[i].highest - highest);
        sum += rescale * holders[i].sum;
        weighted += rescale * holders[i].weighted[feature % FEATURES];
    }
    return weighted / sum;
}

/* blockIdx.x counts groups, then key heads, then chunks, and blockIdx.y counts spans. */
struct division : cached_blocks {
    float scale, cap;
};

/* What one block does. Member m of a group is head m % heads_per_key of query m / heads_per_key. */
template <class T, bool ALIGNED, int MEMBERS> struct cached_block {
    const cached_attention &job;
    const division &by;
    int key_head, first_query, first_member, members, first_result;
    running_softmax softmax[MEMBERS];

    DEVICE cached_block(const cached_attention &all, const division &parts) : job(all), by(parts) {
        const int index = (int)blockIdx.x / by.chunks, group = index / by.key_heads;
        const int32_t *offsets = by.is_grouped ? job.groups.offsets : nullptr;
        key_head = index % by.key_heads;
        first_query = offsets ? offsets[group] : group;
        first_member = (int)blockIdx.x % by.chunks * MEMBERS;
        const int queries = offsets ? offsets[group + 1] - first_query : 1;
        members = min(MEMBERS, queries * by.heads_per_key - first_member);
        first_result = (int)blockIdx.y * by.team_size * FEATURES;
        UNROLL for (int m = 0; m < MEMBERS; m++) softmax[m] = {-INFINITY, 0, {}};
    }

    /* Members past the last repeat it, and are not stored. */
    DEVICE int member(int m) const { return first_member + min(m, members - 1); }
    DEVICE int head_of(int m) const {
        return key_head * by.heads_per_key + member(m) % by.heads_per_key;
    }
    DEVICE T *head_in(const tensor &t, int64_t row, int head) const {
        return static_cast<T *>(t.data) + row * t.stride + head * job.head_size;
    }
    DEVICE T *member_in(const tensor &t, int m) const {
        return head_in(t, first_query + member(m) / by.heads_per_key, head_of(m));
    }
    DEVICE feature_group<T> read(const T *head, int first_feature) const {
        return read_features<T, ALIGNED>(head, first_feature, job.head_size);
    }
    DEVICE int cache_row(const cache_lookup &lookup, int place) const {
        return lookup.block_table ? lookup.block_table[place] : place;
    }
    DEVICE float bias(int head, int distance) const {
        const int max_distance = (int)job.bias.cols / 2;
        const float *table = static_cast<const float *>(job.bias.data) + head * job.bias.cols;
        return table[max_distance + clamped(distance, -max_distance, 0)];
    }

    /* Every thread of a team gets the products of each member with each of the team's keys. */
    DEVICE void multiply(float (&dots)[MEMBERS][KEYS_AT_ONCE], const T *const (&queries)[MEMBERS],
                         const T *const (&keys)[KEYS_AT_ONCE], int own_feature) const {
        NO_UNROLL for (int first = own_feature; first < job.head_size;
                       first += by.team_size * FEATURES) {
            feature_group<T> k[KEYS_AT_ONCE];
            UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) k[n] = read(keys[n], first);
            UNROLL for (int m = 0; m < MEMBERS; m++) {
                const feature_group<T> q = read(queries[m], first);
                UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) {
                    UNROLL for (int f = 0; f < FEATURES; f++) {
                        dots[m][n] += to_float(q.at[f]) * to_float(k[n].at[f]);
                    }
                }
            }
        }
        for (int mask = 1; mask < by.team_size; mask *= 2) {
            UNROLL for (int m = 0; m < MEMBERS; m++) {
                UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) {
                    dots[m][n] += shuffle_xor(dots[m][n], mask);
                }
            }
        }
    }

    /* The new key is read where it arrives, since another block may be writing it to the cache. */
    template <bool OWN> DEVICE void attend(const cached_keys &set) {
        const int teams = by.threads / by.team_size, team = thread_index() / by.team_size;
        const int own_feature = thread_index() % by.team_size * FEATURES;
        const int start = set.lookup.starts[first_query],
                  last = set.lookup.lengths[first_query] - 1;
        const T *queries[MEMBERS];
        UNROLL for (int m = 0; m < MEMBERS; m++) queries[m] = member_in(job.q, m);

        for (int first = OWN && job.window ? max(0, last + 1 - job.window) : 0; first <= last;
             first += teams * KEYS_AT_ONCE) {
            const T *keys[KEYS_AT_ONCE];
            feature_group<T> values[KEYS_AT_ONCE];
            UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) {
                const int key =
                    min(first + n * teams + team, last); /* Any past it get no weight. */
                const int row = OWN ? cache_row(set.lookup, start + key) : start + key;
                const bool is_new = OWN && key == last && job.new_k.rows;
                keys[n] = is_new ? head_in(job.new_k, first_query, key_head)
                                 : head_in(set.k, row, key_head);
                values[n] = read(is_new ? head_in(job.new_v, first_query, key_head)
                                        : head_in(set.v, row, key_head),
                                 first_result + own_feature);
            }
            float scores[MEMBERS][KEYS_AT_ONCE] = {};
            multiply(scores, queries, keys, own_feature);
            UNROLL for (int m = 0; m < MEMBERS; m++) {
                float highest = -INFINITY;
                UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) {
                    const int key = first + n * teams + team;
                    float &score = scores[m][n];
                    score *= by.scale;
                    if (by.cap != 0) score = by.cap * tanhf(score / by.cap);
                    if (OWN && job.bias.rows) score += bias(head_of(m), key - last);
                    if (key <= last) highest = fmaxf(highest, score);
                }
                softmax[m].raise_to(highest);
            }
            UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) {
                if (first + n * teams + team > last) continue;
                float value[FEATURES];
                UNROLL for (int f = 0; f < FEATURES; f++) value[f] = to_float(values[n].at[f]);
                UNROLL for (int m = 0; m < MEMBERS; m++) softmax[m].add(scores[m][n], value);
            }
        }
    }

    DEVICE void store_new_key() const {
        const cache_lookup &lookup = job.own.lookup;
        const int row =
            cache_row(lookup, lookup.starts[first_query] + lookup.lengths[first_query] - 1);
        for (int f = thread_index(); f < job.head_size; f += by.threads) {
            head_in(job.own.k, row, key_head)[f] = head_in(job.new_k, first_query, key_head)[f];
            head_in(job.own.v, row, key_head)[f] = head_in(job.new_v, first_query, key_head)[f];
        }
    }

    DEVICE void store_results() const {
        running_softmax *threads = reinterpret_cast<running_softmax *>(shared_memory());
        UNROLL for (int m = 0; m < MEMBERS; m++) threads[m * by.threads + thread_index()] =
            softmax[m];
        __syncthreads();
        const int span = min(by.team_size * FEATURES, job.head_size - first_result);
        for (int i = thread_index(); i < members * span; i += by.threads) {
            const int m = i / span, feature = i % span;
            store(member_in(job.out, m) + first_result + feature,
                  merge_teams(threads + m * by.threads, by, feature));
        }
    }
};

template <class T, bool ALIGNED, int MEMBERS>
__global__ void __launch_bounds__(CUDA_CACHED_THREADS / (MEMBERS > 1 ? 2 : 1))
    cached_attention_kernel(cached_attention job, division by) {
    cached_block<T, ALIGNED, MEMBERS> block(job, by);
    if (block.members <= 0) return;
    if (job.own.k.rows) block.template attend<true>(job.own);
    if (job.source.k.rows) block.template attend<false>(job.source);
    if (job.new_k.rows && block.first_member == 0 && blockIdx.y == 0) block.store_new_key();
    block.store_results();
}

bool all_aligned(const cached_attention &job) {
    for (const tensor &t :
         {job.q, job.own.k, job.own.v, job.new_k, job.new_v, job.source.k, job.source.v})
        if (!rows_are_aligned(t)) return false;
    return job.head_size % FEATURES == 0;
}

template <class T> void launch_cached(backend *backend, const cached_attention &job, bool aligned) {
    const division by = {cuda_cached_blocks(&job, aligned), job.scale != 0 ? (float)job.scale : 1,
                         (float)job.cap};
    const auto kernel = !aligned          ? cached_attention_kernel<T, false, 1>
                        : by.members == 1 ? cached_attention_kernel<T, true, 1>
                                          : cached_attention_kernel<T, true, CUDA_CACHED_MEMBERS>;
    const dim3 grid((unsigned)(by.groups * by.key_heads * by.chunks), (unsigned)by.spans);
    launch(backend, kernel, grid, by.threads,
           (size_t)(by.members * by.threads) * sizeof(running_softmax), job, by);
}

} // namespace

void cuda_attend_cached(backend *backend, const cached_attention *attention) {
    if (tensor_is_empty(attention->q)) return;
    const bool aligned = all_aligned(*attention);
    if (aligned && rows_are_aligned(attention->out) && cuda_is_absorbed(attention))
        return cuda_attend_absorbed(backend, attention);
    with_element_type(attention->q.type, [&](auto element) {
        launch_cached<decltype(element)>(backend, *attention, aligned);
    });
}
