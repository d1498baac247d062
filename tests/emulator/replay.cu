// replay.cu: reads "wrapper lane operands" lines, 32 for each wrapper, runs the wrapper on them and
// prints each line with its results, in the format of primitives_h100.txt.
#include "test_support.cuh"

#include <iostream>
#include <sstream>
#include <string>

namespace {

struct Lane {
    float operands[16];
    double results[8];
    const uint32_t *words;
};

__global__ void replay_mma(Lane *lanes) {
    const float *x = lanes[threadIdx.x].operands;
    const uint32_t a[4] = {pack_bf16(x[0], x[1]), pack_bf16(x[2], x[3]), pack_bf16(x[4], x[5]),
                           pack_bf16(x[6], x[7])};
    float c[4] = {x[12], x[13], x[14], x[15]};
    mma(c, a, pack_bf16(x[8], x[9]), pack_bf16(x[10], x[11]));
    for (int i = 0; i < 4; i++) lanes[threadIdx.x].results[i] = c[i];
}

template <bool TRANSPOSED> __global__ void replay_ldmatrix(Lane *lanes) {
    Lane &own = lanes[threadIdx.x];
    uint16_t *elements = reinterpret_cast<uint16_t *>(shared_memory());
    for (unsigned i = threadIdx.x; i < 256; i += 32) elements[i] = static_cast<uint16_t>(i);
    __syncwarp();
    const uint16_t *row = elements + 8 * static_cast<size_t>(own.operands[0]);
    uint32_t parts[4];
    TRANSPOSED ? ldmatrix_trans(parts, row) : ldmatrix(parts, row);
    for (int i = 0; i < 8; i++) own.results[i] = parts[i / 2] >> i % 2 * 16 & 0xffff;
}

__global__ void replay_cp_async(Lane *lanes) {
    Lane &own = lanes[threadIdx.x];
    uint32_t *chunk = reinterpret_cast<uint32_t *>(shared_memory()) + size_t{4} * threadIdx.x;
    cp_async(chunk, own.words + 4 * static_cast<size_t>(own.operands[0]), own.operands[1] != 0);
    cp_async_commit();
    cp_async_commit(); // On the card, this empty group counted as the one left pending.
    cp_async_wait<1>();
    for (int i = 0; i < 4; i++) own.results[i] = chunk[i];
}

__global__ void replay_ex2(Lane *lanes) {
    Lane &own = lanes[threadIdx.x];
    own.results[0] = __float_as_uint(ex2(own.operands[0]));
}

__global__ void replay_pack_bf16(Lane *lanes) {
    Lane &own = lanes[threadIdx.x];
    own.results[0] = pack_bf16(own.operands[0], own.operands[1]);
}

template <bool BY_XOR> __global__ void replay_shuffle(Lane *lanes) {
    Lane &own = lanes[threadIdx.x];
    const int source = static_cast<int>(own.operands[1]);
    own.results[0] =
        BY_XOR ? shuffle_xor(own.operands[0], source) : shuffle(own.operands[0], source);
}

__global__ void replay_any_lane(Lane *lanes) {
    Lane &own = lanes[threadIdx.x];
    for (int i = 0; i < 2; i++) own.results[i] = any_lane(own.operands[i] != 0);
}

struct Wrapper {
    const char *name;
    void (*kernel)(Lane *);
    int results;
    bool prints_bits;
};

const Wrapper WRAPPERS[] = {
    {"mma", replay_mma, 4, false},
    {"ldmatrix", replay_ldmatrix<false>, 8, false},
    {"ldmatrix_trans", replay_ldmatrix<true>, 8, false},
    {"cp_async", replay_cp_async, 4, false},
    {"ex2", replay_ex2, 1, true},
    {"pack_bf16", replay_pack_bf16, 1, true},
    {"shuffle_xor", replay_shuffle<true>, 1, false},
    {"shuffle", replay_shuffle<false>, 1, false},
    {"any_lane", replay_any_lane, 2, false},
};

void replay(const Wrapper &wrapper, const std::string *lines, const uint32_t *words) {
    std::vector<Lane> lanes(32, Lane{{}, {}, words});
    for (size_t lane = 0; lane < 32; lane++) {
        std::istringstream fields(lines[lane]);
        std::string field;
        fields >> field >> field;
        for (int i = 0; i < 16 && fields >> field; i++) lanes[lane].operands[i] = std::stof(field);
    }
    Lane *on_device = uploaded(lanes);
    check(launch_kernel(wrapper.kernel, 1, 32, 512, nullptr, on_device));
    lanes = downloaded(on_device, lanes.size());
    for (size_t lane = 0; lane < 32; lane++) {
        printf("%s ->", lines[lane].c_str());
        for (int i = 0; i < wrapper.results; i++) {
            const double result = lanes[lane].results[i];
            wrapper.prints_bits ? printf(" 0x%08x", static_cast<unsigned>(result))
                                : printf(" %.9g", result);
        }
        puts("");
    }
}

} // namespace

int main() {
    std::vector<uint32_t> words(128);
    for (uint32_t i = 0; i < words.size(); i++) words[i] = 1000 + i;
    std::vector<std::string> lines;
    for (std::string line; std::getline(std::cin, line);) lines.push_back(line);
    for (size_t first = 0; first + 32 <= lines.size(); first += 32)
        for (const Wrapper &wrapper : WRAPPERS)
            if (lines[first].substr(0, lines[first].find(' ')) == wrapper.name)
                replay(wrapper, &lines[first], uploaded(words));
}
