/* attention_keys.cuh: windows, shared key heads and side keys, for the kernels that have them. */
#pragma once
#include "backend/cuda/attention_job.cuh"

/* The columns, of `count`, that a row sees. Rows are queries and columns keys, or the reverse. */
struct band {
    int before, after, count;

    /* Of the columns that any of `rows` from `row` on sees. */
    DEVICE int first(int row) const { return max(0, row - before); }
    DEVICE int end(int row, int rows) const { return min(count, row + rows + after); }
    DEVICE bool hides(int row, int column) const {
        return column < row - before || column >= end(row, 1);
    }
};

/* One set's keys, for a block's head and sequence. */
struct head_keys {
    const attention_job &job;
    const attention_block &block;
    const key_set &set;
    bool is_side;
    int first, count;
    uint32_t salt;

    DEVICE head_keys(const attention_job &whole, const attention_block &own, int index)
        : job(whole), block(own), set(whole.sets[index]), is_side(index == SIDE_KEYS),
          first(set.keys.offsets[own.row]), count(set.keys.offsets[own.row + 1] - first),
          salt(is_side ? own.queries.salt - own.salts.row + dropout_side_salt(own.salts)
                       : own.keys.salt) {}

    template <class T> DEVICE token_rows<T> rows_of(const tensor &t) const {
        const int feature = block.head / job.group * block.head_size;
        return {static_cast<T *>(t.data) + (first * t.stride + feature), t.stride, count};
    }
    DEVICE uint32_t code(int key) const { return dropout_code(salt, (uint32_t)key); }
    DEVICE band seen_by_queries() const { return {set.before, set.after, count}; }
    DEVICE band seeing_queries() const { return {set.after, set.before, block.queries.count}; }

    DEVICE bool has_bias() const { return set.bias.rows > 0; }
    /* The key from which a query's distances count. */
    DEVICE int position(int query) const {
        return is_side ? min(query / set.block_size, count - 1) : query;
    }
    DEVICE float bias(int distance) const {
        if (!has_bias()) return 0;
        const float *table = static_cast<const float *>(set.bias.data) + block.head * set.bias.cols;
        return table[job.max_distance + clamped(distance, -job.max_distance, job.max_distance)];
    }
    DEVICE float *bias_part(int query_block) const {
        return set.parts.of(block.head, block.row, block.queries.first, query_block);
    }
};

/* Stands for the highest score of a query that has seen no key. It is finite, so that the keys
 * which a window hides get a weight of 0 and not NaN. */
constexpr float NO_SCORE = -1e30f;

/* The cap's derivative, from the capped score. It is 1 with no cap, and finite at a hidden key. */
DEVICE float cap_slope(const attention_job &job, float capped) {
    const float bent = capped * job.inverse_cap;
    return fmaxf(0, 1 - bent * bent);
}
