/* batches.cuh: one launch over many tensors. Their descriptions travel in the kernel's parameters,
 * so nothing is uploaded, and each tensor has a run of blocks that depends only on its own size. */
#pragma once
#include "backend/cuda/reduce.cuh"

constexpr int BATCH_THREADS = 256;
constexpr int MOST_BLOCKS_PER_TENSOR = 1024;
constexpr int MOST_TENSORS = 64;
constexpr size_t BATCH_BYTES = 3800; /* A kernel's parameters may take 4 KiB in all. */

/* Which blocks belong to which tensor. */
struct block_map {
    int count;
    int first_blocks[MOST_TENSORS + 1];

    dim3 grid() const { return dim3((unsigned)first_blocks[count]); }
};

/* Where a block stands among those of its tensor. */
struct block_place {
    int tensor, block, blocks;

    /* The grid may begin at block `first` of the map. */
    DEVICE explicit block_place(const block_map &map, int first = 0) {
        const int index = first + (int)blockIdx.x;
        int low = 0, high = map.count;
        while (high - low > 1) {
            const int middle = (low + high) / 2;
            if (map.first_blocks[middle] <= index)
                low = middle;
            else
                high = middle;
        }
        tensor = low;
        block = index - map.first_blocks[low];
        blocks = map.first_blocks[low + 1] - map.first_blocks[low];
    }
    template <class Body> DEVICE void walk_tensor(span elements, Body body) const {
        walk(elements, block * BATCH_THREADS + (int)threadIdx.x, blocks * BATCH_THREADS, body);
    }
};

template <class Item> struct batch {
    static constexpr size_t FITTING = (BATCH_BYTES - sizeof(block_map)) / sizeof(Item);
    static constexpr int CAPACITY = FITTING < MOST_TENSORS ? (int)FITTING : MOST_TENSORS;

    block_map map;
    Item items[CAPACITY];

    /* Gives each item blocks_of(item) blocks, and returns the grid. */
    template <class Blocks> dim3 assign_blocks(Blocks blocks_of) {
        for (int i = 0; i < map.count; i++)
            map.first_blocks[i + 1] = map.first_blocks[i] + (int)blocks_of(items[i]);
        return map.grid();
    }
    /* The same for walk_tensor, over each item's `elements`. */
    dim3 assign_elements() {
        constexpr int PIECES_PER_THREAD = 4;
        return assign_blocks([](const Item &item) {
            return min_of(divide_up(item.elements.pieces(), BATCH_THREADS * PIECES_PER_THREAD),
                          MOST_BLOCKS_PER_TENSOR);
        });
    }
};

/* Calls run(batch, index of its first item) until describe(i) has been through all `count`. */
template <class Describe, class Run> void in_batches(int count, Describe describe, Run run) {
    using batch_type = batch<decltype(describe(0))>;
    for (int first = 0; first < count; first += batch_type::CAPACITY) {
        batch_type items = {};
        items.map.count = (int)min_of(count - first, batch_type::CAPACITY);
        for (int i = 0; i < items.map.count; i++) items.items[i] = describe(first + i);
        run(items, first);
    }
}

/* A dense tensor as one row. */
inline tensor flattened(tensor t) { return tensor_of(t.data, t.type, 1, tensor_count(t)); }

inline float *floats_of(tensor t) {
    return tensor_is_empty(t) ? nullptr : static_cast<float *>(t.data);
}

/* ---- A sum for each tensor: every block leaves its part, and a second kernel adds them ---- */

struct batch_scratch {
    double parts[MOST_TENSORS * MOST_BLOCKS_PER_TENSOR];
    float row_means[MOST_TENSORS]; /* Adafactor's. */
};
static_assert(sizeof(batch_scratch) <= CUDA_OPTIMIZER_SCRATCH_BYTES);

inline batch_scratch *batch_scratch_of(const struct backend *backend) {
    REQUIRE(backend->scratch_bytes >= sizeof(batch_scratch));
    return static_cast<batch_scratch *>(backend->scratch);
}

DEVICE void leave_part(batch_scratch *scratch, double of_thread) {
    const double part = block_sum(of_thread);
    if (threadIdx.x == 0) scratch->parts[blockIdx.x] = part;
}

/* sums[i] = the sum of the parts that tensor i's blocks left. */
void cuda_add_parts(struct backend *backend, double *sums, const block_map &map);
