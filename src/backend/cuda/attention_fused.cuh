/* attention_fused.cuh: the parts that the three FlashAttention kernels share.
 *
 * Here "rows" are the tokens that a block owns, and "columns" those of the other side, which pass
 * through shared memory a tile at a time. In bf16, the next tile is copied into a second buffer.
 * The fp16 kernels are for the T4, which has no asynchronous copies and little shared memory: they
 * have one buffer, and the next tile waits in registers. Later cards run them unchanged. */
#pragma once
#include "backend/cuda/attention_tiles.cuh"

/* The largest max_distance of a bias that these kernels take. */
constexpr int FUSED_REACH = CUDA_FUSED_REACH;
constexpr float LOG2_E = 1.44269504f;

/* Each is for a job with aligned rows, and heads of 64 in fp16 or of 64, 128 or 256 in bf16. */
attention_kernel fused_attention_forward(const attention_job &job, sm_memory sm);
attention_kernel fused_attention_queries_backward(const attention_job &job, sm_memory sm);
attention_kernel fused_attention_keys_backward(const attention_job &job, sm_memory sm);
/* For a job with aligned rows, where cuda_attention_family_of says so. */
attention_kernels general_attention_kernels(const attention_job &job);

/* How a kernel cuts up its work. A warp holds the scores of CHUNK columns at a time. */
template <class T, int HEAD_SIZE_, int WARP_ROWS_, int COLUMNS_, int CHUNK_, int WARPS_ = 4>
struct tiling {
    static constexpr int HEAD_SIZE = HEAD_SIZE_, WARP_ROWS = WARP_ROWS_, COLUMNS = COLUMNS_;
    static constexpr int CHUNK = CHUNK_, WARPS = WARPS_;
    static constexpr int THREADS = 32 * WARPS, ROWS = WARPS * WARP_ROWS;
    static constexpr bool ASYNCHRONOUS = IS_BF16<T>;
    /* A T4 never launches the others, so its build leaves them empty and takes less time. */
    static constexpr bool IS_BUILT = !(ASYNCHRONOUS && BEFORE_SM80);
    static constexpr int BUFFERS = ASYNCHRONOUS ? 2 : 1;
    using element = T;
    using tile = shared_tile<T, HEAD_SIZE>;
    template <bool RESIDENT = false> using own_rows = own_tokens<T, WARP_ROWS, HEAD_SIZE, RESIDENT>;
    using scores = fragment<WARP_ROWS, CHUNK>;

    /* The diagonals of a warp's tile, rounded up to whole warps. */
    static constexpr int DIAGONALS = (WARP_ROWS + COLUMNS + 31) / 32 * 32;
    /* A warp's tile is placed by its offset: its first column less its first row. A tile beyond the
     * bias's maximum distance is moved to the nearest place that is still beyond it. Then column -
     * row is always in [-SPAN, SPAN), and no element needs a clamp of its own. */
    static constexpr int FAR_BEFORE = -FUSED_REACH - COLUMNS, FAR_AFTER = FUSED_REACH + WARP_ROWS;
    static constexpr int SPAN = FUSED_REACH + DIAGONALS;
    static DEVICE int offset(int column, int row) {
        return clamped(column - row, FAR_BEFORE, FAR_AFTER);
    }
};

/* Describes Kernel<Tiling, has a bias, drops out> for the job. */
template <template <class, bool, bool> class Kernel, class Tiling>
attention_kernel variant_for(const attention_job &job) {
    const bool drops = job.dropout.threshold != 0;
    if (job.bias.rows > 0)
        return drops ? Kernel<Tiling, true, true>::describe()
                     : Kernel<Tiling, true, false>::describe();
    return drops ? Kernel<Tiling, false, true>::describe()
                 : Kernel<Tiling, false, false>::describe();
}

/* How many of a kernel's threads an SM's shared memory has room for, up to two warps for each of
 * its four schedulers. With one, nothing hides barriers, loads and the softmax; and most of these
 * kernels have too many registers for a third. */
inline int resident_threads(const attention_kernel &kernel, sm_memory sm) {
    constexpr int ALLOCATION_UNIT = 128, ENOUGH_THREADS = 2 * 4 * WARP;
    const int64_t block_bytes =
        round_up((int64_t)(kernel.shared_bytes + sm.reserved_per_block), ALLOCATION_UNIT);
    return (int)min_of((int64_t)sm.bytes / block_bytes * kernel.threads, ENOUGH_THREADS);
}

/* The variant that keeps an SM busiest. Larger tilings come first and win ties, because they load
 * less and have fewer barriers. */
template <template <class, bool, bool> class Kernel, class... Tilings>
attention_kernel busiest_variant(const attention_job &job, sm_memory sm) {
    const attention_kernel kernels[] = {variant_for<Kernel, Tilings>(job)...};
    attention_kernel best = kernels[0];
    for (const attention_kernel &kernel : kernels)
        if (resident_threads(kernel, sm) > resident_threads(best, sm)) best = kernel;
    return best;
}

template <class Layout> DEVICE Layout &shared_memory_as() {
    return *reinterpret_cast<Layout *>(shared_memory());
}

/* The place in shared memory for COUNT tokens. */
template <class Tiling, int COUNT> struct alignas(16) token_store {
    char bytes[COUNT * Tiling::tile::ROW_BYTES];

    DEVICE typename Tiling::tile from_row(int row) {
        return typename Tiling::tile{bytes}.from_row(row);
    }
};

/* A thread's share of COUNT tokens on their way to a token_store, with zeros where there are none.
 */
template <class Tiling, int COUNT> class token_transfer {
  public:
    using tokens = token_rows<const typename Tiling::element>;

    /* Unless the tiling is asynchronous, the store is not touched before `land`. */
    DEVICE void request(token_store<Tiling, COUNT> &store, const tokens &from, int first) {
        store.from_row(0).template each_cell<COUNT, Tiling::THREADS>(
            from, first, [&](char *target, const void *source, bool exists, int i) {
                if constexpr (Tiling::ASYNCHRONOUS)
                    cp_async(target, source, exists);
                else
                    cells[i] = exists ? *static_cast<const uint4 *>(source) : uint4{};
            });
    }
    DEVICE void land(token_store<Tiling, COUNT> &store) const {
        if constexpr (!Tiling::ASYNCHRONOUS)
            store.from_row(0).template each_cell<COUNT, Tiling::THREADS>(
                {}, 0, [&](char *target, const void *, bool, int i) {
                    *reinterpret_cast<uint4 *>(target) = cells[i];
                });
    }

  private:
    uint4 cells[COUNT * Tiling::HEAD_SIZE / 8 / Tiling::THREADS];
};

/* For the tokens that a block owns, which it reads once. They are there after await_requests. */
template <class Tiling>
DEVICE void request_own(token_store<Tiling, Tiling::ROWS> &store,
                        const token_rows<const typename Tiling::element> &tokens, int first) {
    token_transfer<Tiling, Tiling::ROWS> transfer;
    transfer.request(store, tokens, first);
    transfer.land(store);
}

/* Waits for all that the block has requested. As every warp is then done with the previous tile,
 * the same barrier frees that tile's buffer. */
template <class Tiling> DEVICE void await_requests() {
    if constexpr (Tiling::ASYNCHRONOUS) cp_async_wait<0>();
    __syncthreads();
}

/* The block's sequence once more, for writing results. Reading its offsets again spares the
 * registers that would carry them through the loop, where none is free. */
template <class Tiling> DEVICE attention_block block_for_results(const attention_job &job) {
    return attention_block(job, Tiling::HEAD_SIZE, false);
}

/* The dropout code of a lane's row i, of the warp's rows from `first` on. It comes by a shuffle
 * because the compiler, to save a register, would work a hash out again for every tile. */
template <class Side> DEVICE uint32_t code_of_row(const Side &side, int first, int i) {
    const float own = __uint_as_float(side.code(first + lane_index()));
    return __float_as_uint(shuffle(own, quad() + row_step(i)));
}

/* A note in the form that makes the backward short. With p = scaled_probability(score, note):
 *     dropout(P) = p where kept, or else 0
 *     dS = p (d_out v' + note.delta) where kept, or else p note.delta */
DEVICE query_note fused_note(const attention_job &job, float lse, float delta, uint32_t code) {
    return {fmaf(lse, -LOG2_E, job.log2_keep_scale), -delta * job.keep_rate, code};
}
/* Makes p zero for a query past the sequence's end. */
DEVICE query_note fused_note_of_no_query() { return {-INFINITY, 0, 0}; }
DEVICE float scaled_probability(float score, const query_note &note) {
    return ex2(fmaf(score, LOG2_E, note.lse));
}

/* A head's bias over column - row, with -infinity where the causal mask hides a key. Scores start
 * from it, so neither costs any arithmetic. */
template <class Tiling, bool BIASED> struct bias_table {
    /* Rounded up, so that filling it takes no branch and all its loads are in flight together. */
    static constexpr int SIZE = ((2 * Tiling::SPAN - 1) / Tiling::THREADS + 1) * Tiling::THREADS;
    float entries[BIASED ? SIZE : 1];

    /* `direction` is 1 when the columns are keys, and -1 when they are queries. */
    DEVICE void fill(const attention_job &job, const attention_block &block, int direction) {
        UNROLL for (int first = 0; first < (BIASED ? SIZE : 0); first += Tiling::THREADS) {
            const int i = first + thread_index(), distance = direction * (i - Tiling::SPAN);
            const float mask = job.causal && distance > 0 ? -INFINITY : 0;
            entries[i] = block.bias(job, distance) + mask;
        }
    }
    /* A lane's elements on one diagonal have one address, and share one load. */
    DEVICE typename Tiling::scores scores_at(int offset) const {
        typename Tiling::scores scores = {};
        if constexpr (BIASED) {
            const float *own = entries + (Tiling::SPAN + offset + 2 * place_in_quad() - quad());
            scores.each([&](float &s, int i, int j) { s = own[column_step(j) - row_step(i)]; });
        }
        return scores;
    }
};

/* One buffer for the kernels whose columns are keys. */
template <class Tiling> struct key_buffer {
    token_store<Tiling, Tiling::COLUMNS> k, v;
    uint32_t codes[Tiling::COLUMNS];

    /* The dropout code of a lane's column j, of those from `first` on. */
    DEVICE uint32_t code(int first, int j) const {
        const uint2 pair =
            (reinterpret_cast<const uint2 *>(codes + first) + place_in_quad())[j / 2 * 4];
        return j % 2 ? pair.y : pair.x;
    }
};

/* The walk over the keys of a block that owns queries. */
template <class Tiling, bool DROPS> struct key_walk {
    using element = typename Tiling::element;

    const attention_job &job;
    const attention_block &block;
    key_buffer<Tiling> *buffers;
    int end;               /* Of the keys that the block's queries see. */
    int warp_query;        /* The first of this warp's queries. */
    bool warp_has_queries; /* Taken by a vote, which keeps it in a predicate and not a register. */
    token_transfer<Tiling, Tiling::COLUMNS> next_k, next_v;

    DEVICE key_walk(const attention_job &whole, const attention_block &own,
                    key_buffer<Tiling> (&all)[Tiling::BUFFERS], int first_query,
                    int first_warp_query)
        : job(whole), block(own), buffers(all),
          end(own.keys_seen(whole, first_query + Tiling::ROWS)), warp_query(first_warp_query),
          warp_has_queries(any_lane(first_warp_query < own.queries.count)) {}

    DEVICE key_buffer<Tiling> &buffer(int first) const {
        return buffers[(unsigned)first / Tiling::COLUMNS % Tiling::BUFFERS];
    }
    DEVICE token_rows<const element> seen(const tensor &t) const {
        return {block.of_keys<const element>(t).data, t.stride, end};
    }
    /* Also closes the group of whatever the block has requested before. */
    DEVICE void request(int first) {
        if (first < end) {
            next_k.request(buffer(first).k, seen(job.k), first);
            next_v.request(buffer(first).v, seen(job.v), first);
        }
        if constexpr (Tiling::ASYNCHRONOUS) cp_async_commit();
    }
    /* Apart from `request`, so a block's first loads need not wait for the keys' token index. */
    DEVICE void write_codes(int first) const {
        if (DROPS && thread_index() < Tiling::COLUMNS)
            buffer(first).codes[thread_index()] = block.keys.code(first + thread_index());
    }
    /* Waits for the tile at `first` and requests the next. Returns whether this warp needs it. */
    DEVICE bool arrive_at(int first) {
        await_requests<Tiling>();
        if constexpr (!Tiling::ASYNCHRONOUS) {
            next_k.land(buffer(first).k);
            next_v.land(buffer(first).v);
            write_codes(first);
            __syncthreads();
        }
        request(first + Tiling::COLUMNS);
        if constexpr (Tiling::ASYNCHRONOUS) write_codes(first + Tiling::COLUMNS);
        return warp_has_queries && !(job.causal && first - warp_query >= Tiling::WARP_ROWS);
    }
    DEVICE bool is_ragged(int first) const { return first + Tiling::COLUMNS > end; }
    /* Whether a lane's column `step` of the tile at `first` is past the last key. */
    DEVICE bool is_past_end(int first, int step) const {
        return step >= end - first - 2 * place_in_quad();
    }
};
