#include "machine.hpp"

#include "cuda_runtime.h"
#include "report.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace emulator {
namespace {

// clang-format off
constexpr Card CARDS[] = {
    // key   name                             capability  shared     memory       context
    {"V100", "Tesla V100-SXM2-16GB (emulated)",  7, 0,    96 * KIB,  16145 * MIB, 310 * MIB},
    {"T4",   "Tesla T4 (emulated)",              7, 5,    64 * KIB,  14914 * MIB, 150 * MIB},
    {"A100", "NVIDIA A100-SXM4-40GB (emulated)", 8, 0,    163 * KIB, 40442 * MIB, 420 * MIB},
    {"L4",   "NVIDIA L4 (emulated)",             8, 9,    99 * KIB,  22574 * MIB, 250 * MIB},
    {"H100", "NVIDIA H100 80GB HBM3 (emulated)", 9, 0,    227 * KIB, 81090 * MIB, 530 * MIB},
};
// clang-format on

std::string text_setting(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value ? value : fallback;
}

double number_setting(const char *name, double fallback) {
    const char *value = getenv(name);
    if (!value) return fallback;
    char *end;
    const double number = strtod(value, &end);
    if (end == value || *end || !(number >= 0 && number < 1e9))
        die("%s is \"%s\", not a number from 0 up", name, value);
    return number;
}

Card chosen_card() {
    const std::string key = text_setting("EMULATED_CARD", "H100");
    for (const Card &card : CARDS)
        if (key == card.key) return card;
    die("EMULATED_CARD is \"%s\", not V100, T4, A100, L4 or H100", key.c_str());
}

Rounding chosen_rounding() {
    const std::string word = text_setting("EMULATED_ROUNDING", "once");
    if (word == "once") return Rounding::ONCE;
    if (word == "twice") return Rounding::TWICE;
    if (word == "always") return Rounding::ALWAYS;
    die("EMULATED_ROUNDING is \"%s\", not once, twice or always", word.c_str());
}

// An entry of CUDA_VISIBLE_DEVICES is a number, or the start of a UUID. Returns -1 for no GPU.
int gpu_named(const std::string &entry, int gpus) {
    for (int number = 0; number < gpus; number++) {
        const bool by_uuid = entry.size() > 4 && uuid_text(number).rfind(entry, 0) == 0;
        if (by_uuid || entry == std::to_string(number)) return number;
    }
    return -1;
}

// As in the driver, the list ends at its first invalid entry, and a repeat hides every GPU.
std::vector<int> visible_gpus(int gpus) {
    std::vector<int> visible;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (int number = 0; !list && number < gpus; number++) visible.push_back(number);
    std::istringstream entries(list ? list : "");
    for (std::string entry; std::getline(entries, entry, ',');) {
        const int number = gpu_named(entry, gpus);
        if (number < 0) break;
        if (std::count(visible.begin(), visible.end(), number)) return {};
        visible.push_back(number);
    }
    return visible;
}

Machine read_machine() {
    const std::string order = text_setting("EMULATED_ORDER", "forward");
    if (order != "forward" && order != "reverse")
        die("EMULATED_ORDER is \"%s\", not forward or reverse", order.c_str());
    Machine read;
    read.card = chosen_card();
    read.driver = static_cast<int>(number_setting("EMULATED_DRIVER", CUDART_VERSION));
    read.visible = visible_gpus(static_cast<int>(number_setting("EMULATED_GPUS", 8)));
    read.slices = std::max(1, static_cast<int>(number_setting("EMULATED_SLICES", 1)));
    read.nccl_version = static_cast<int>(number_setting("EMULATED_NCCL_VERSION", 22809));
    read.nccl_bytes = static_cast<size_t>(number_setting("EMULATED_NCCL_MIB", 640)) * MIB;
    read.rounding = chosen_rounding();
    read.reversed = order == "reverse";
    read.dry_above = static_cast<size_t>(number_setting("EMULATED_DRY_ABOVE_MIB", 1e9)) * MIB;
    read.queue_depth = static_cast<size_t>(number_setting("EMULATED_QUEUE_DEPTH", 1e9));
    read.patience = number_setting("EMULATED_PATIENCE", 120);
    return read;
}

} // namespace

const Machine &machine() {
    static const Machine &once = *new Machine(read_machine()); // Outlives exit handlers.
    return once;
}

std::string uuid_bytes(int number) {
    std::string bytes;
    for (int i = 0; i < 16; i++) bytes += static_cast<char>(0xe0 + number + 37 * i);
    return bytes;
}

std::string uuid_text(int number) {
    const std::string bytes = uuid_bytes(number);
    std::string text = "GPU";
    for (size_t i = 0; i < bytes.size(); i++) {
        char digits[3];
        snprintf(digits, sizeof digits, "%02x", static_cast<uint8_t>(bytes[i]));
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
        text += digits;
    }
    return text;
}

} // namespace emulator
