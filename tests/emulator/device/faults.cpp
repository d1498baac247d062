#include "faults.hpp"

#include "report.hpp"

#include <cstdlib>
#include <cstring>

namespace emulator {
namespace {

struct Fault {
    const char *prefix = "";
    size_t prefix_length = 0;
    long calls_left = 0;
};

Fault requested_fault() {
    const char *request = getenv("EMULATED_FAIL");
    if (!request) return {};
    const char *colon = strchr(request, ':');
    char *end = nullptr;
    const long nth = colon ? strtol(colon + 1, &end, 10) : 0;
    const long rank = nth > 0 && *end == ':' ? strtol(end + 1, &end, 10) : world_rank();
    if (nth <= 0 || *end) die("EMULATED_FAIL is \"%s\", not NAME:N or NAME:N:RANK", request);
    return {request, static_cast<size_t>(colon - request), rank == world_rank() ? nth : 0};
}

} // namespace

bool is_to_fail(const char *name) {
    static Fault fault = requested_fault();
    if (fault.calls_left == 0 || strncmp(name, fault.prefix, fault.prefix_length) != 0)
        return false;
    if (--fault.calls_left > 0) return false;
    counts.injected_failures++;
    return true;
}

} // namespace emulator
