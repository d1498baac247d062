// machine.hpp: the emulated node, as the EMULATED_* variables describe it.
#pragma once
#include <cstddef>
#include <string>
#include <vector>

namespace emulator {

struct Card {
    const char *key, *name;
    int major, minor;
    size_t shared_limit, memory;
};

struct Machine {
    Card card;
    int driver;               // Its CUDA version, as 13000; 0 for none.
    std::vector<int> visible; // The node's numbers for this process's devices 0, 1 and so on.
    bool reversed;            // Streams, blocks, warps and lanes run from last to first.
    size_t dry_above;         // Once more device memory is in use, work is only counted.
    size_t queue_depth;       // A call blocks while its stream holds more work than this.
    double patience;          // Seconds that a collective waits for a peer.
};

const Machine &machine();

// The 16 bytes that name GPU `number` of the node, and nvidia-smi's text for them.
std::string uuid_bytes(int number);
std::string uuid_text(int number);

} // namespace emulator
