// machine.hpp: the emulated node, as the EMULATED_* variables describe it.
#pragma once
#include <cstddef>
#include <string>
#include <vector>

namespace emulator {

constexpr size_t KIB = 1024, MIB = 1024 * KIB;

struct Card {
    const char *key, *name;
    int major, minor;
    size_t shared_limit; // Of a block. An SM has `shared_reserved` more.
    size_t memory;       // As CUDA reports it, which is less than nvidia-smi does.
    size_t context;      // What a process takes of it by using the card: a guess.

    bool has_fp8() const { return 10 * major + minor >= 89; }
    size_t shared_reserved() const { return major >= 8 ? KIB : 0; }
};

// When cuBLAS rounds to a 16-bit C that it adds to: at the end; the product first too, as when the
// hardware adds tiles to memory; or every partial sum, which is a fault.
enum class Rounding { ONCE, TWICE, ALWAYS };

struct Machine {
    Card card;
    int driver;               // Its CUDA version, as 13000; 0 for none.
    std::vector<int> visible; // The node's numbers for this process's devices 0, 1 and so on.
    int slices;               // So many GPUs in a row are MIG slices of one card.
    int nccl_version;         // As 22809.
    size_t nccl_bytes;        // The most that a communicator takes.
    Rounding rounding;
    bool reversed;      // Streams, blocks, warps and lanes run from last to first.
    size_t dry_above;   // Once more device memory is in use, work is only counted.
    size_t queue_depth; // A call blocks while its stream holds more work than this.
    double patience;    // Seconds that a collective waits for a peer.
};

const Machine &machine();

inline int pci_bus_of(int number) { return 0x10 + number / machine().slices; }

// The 16 bytes that name GPU `number` of the node, and nvidia-smi's text for them.
std::string uuid_bytes(int number);
std::string uuid_text(int number);

} // namespace emulator
