// nccl.cpp: NCCL over MPI. A collective holds up its stream until every rank has reached it. All
// communicators share one channel, so ranks that take collectives in different orders are caught.
#include "nccl.h"
#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "faults.hpp"
#include "ledger.hpp"
#include "machine.hpp"
#include "memory.hpp"
#include "post.hpp"
#include "report.hpp"
#include "runtime.hpp"
#include "streams.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <random>
#include <set>

using namespace emulator;

struct ncclComm {
    std::string name;
    std::vector<int> processes; // By rank.
    int rank = 0, gpu = 0;
    cudaStream_t stream = nullptr; // Of its last collective.
    bool can_connect = true;
    bool sums_in_switch = false; // With NVLS, in an order that differs from call to call.
    std::minstd_rand order{std::random_device()()}; // Seeded again, alike on every rank.
    // Memory comes in eight parts: two at first, and one with each kind's first small and first
    // large collective.
    size_t part_bytes = 0, taken_bytes = 0;
    std::set<std::pair<int, bool>> algorithms;
    // Another thread may poll the communicator, and abort it.
    std::atomic<ncclResult_t> async_error = ncclSuccess;
    std::atomic<bool> closed = false;
};

namespace {

constexpr int COLLECTIVE_CHANNEL = 0;
constexpr size_t LARGE_BYTES = 64 * KIB;

// What an ncclUniqueId holds: the process that made it, which introduces the ranks to each other.
struct Meeting {
    int host_process, serial;
    unsigned seed;

    int channel() const { return 1 + serial % 1024 * 8 + host_process % 8; }
};

struct Member {
    int rank, process, gpu;
    uint64_t visible; // Bit n: it sees the node's GPU n.
    char host_id[116];
};

std::atomic<const char *> last_error = "";
std::deque<ncclComm> communicators; // They stay for good, so that the use of a closed one is seen.

bool is_open(ncclComm_t comm) { return comm && !comm->closed; }

template <class T> std::string bytes_of(const T *items, size_t count) {
    return {reinterpret_cast<const char *>(items), count * sizeof(T)};
}

// Returns all members by rank, once each has arrived.
std::vector<Member> introduce(Meeting meeting, const Member &self, size_t ranks) {
    const std::string purpose = "ncclCommInitRank";
    std::vector<Member> members(ranks, Member{-1, -1, -1, 0, ""});
    if (self.process != meeting.host_process) {
        const std::vector<int> host = {meeting.host_process};
        const std::string all =
            trade(meeting.channel(), bytes_of(&self, 1), host, host, purpose)[0];
        if (all.size() != ranks * sizeof(Member)) die("ranks disagree on a communicator's size");
        memcpy(members.data(), all.data(), all.size());
        return members;
    }
    members[static_cast<size_t>(self.rank)] = self;
    std::vector<int> guests;
    const std::vector<int> anyone(ranks - 1, ANY_PROCESS);
    for (const std::string &message : trade(meeting.channel(), "", {}, anyone, purpose)) {
        Member guest;
        memcpy(&guest, message.data(), sizeof guest);
        const size_t rank = static_cast<size_t>(guest.rank);
        if (rank >= ranks || members[rank].rank >= 0) die("NCCL rank %zu is wrong or taken", rank);
        members[rank] = guest;
        guests.push_back(guest.process);
    }
    trade(meeting.channel(), bytes_of(members.data(), ranks), guests, {}, purpose);
    return members;
}

// NCCL knows a GPU by its PCI address, which MIG slices share.
bool share_a_card(const std::vector<Member> &members) {
    std::set<std::pair<std::string, int>> cards;
    for (const Member &member : members) cards.insert({member.host_id, pci_bus_of(member.gpu)});
    return cards.size() < members.size();
}

bool is_set_to(const char *variable, const char *value) {
    const char *text = getenv(variable);
    return text && strcmp(text, value) == 0;
}

bool are_neighbours(const Member &a, const Member &b) { return strcmp(a.host_id, b.host_id) == 0; }

// NCCL maps a neighbour's memory even if one cannot see the other's GPU, which a cgroup forbids.
bool has_hidden_neighbour(const std::vector<Member> &members) {
    for (const Member &a : members)
        for (const Member &b : members)
            if (are_neighbours(a, b) && !(a.visible >> b.gpu & 1)) return true;
    return false;
}

void choose_transport(ncclComm &comm, const std::vector<Member> &members, const Member &self) {
    const auto neighbours = std::count_if(members.begin(), members.end(), [&](const Member &other) {
        return are_neighbours(self, other);
    });
    const bool uses_p2p = !is_set_to("NCCL_P2P_DISABLE", "1");
    comm.can_connect = !uses_p2p || !has_hidden_neighbour(members);
    comm.sums_in_switch = uses_p2p && machine().card.major >= 9 && neighbours > 2 &&
                          !is_set_to("NCCL_NVLS_ENABLE", "0");
    comm.part_bytes = machine().nccl_bytes / (neighbours > 1 ? 8 : 64); // Sockets need few buffers.
}

bool take_parts(ncclComm &comm, size_t parts) {
    if (!take_bytes(comm.gpu, parts * comm.part_bytes)) {
        last_error = "Cuda failure 2 'out of memory'";
        return false;
    }
    comm.taken_bytes += parts * comm.part_bytes;
    return true;
}

void close_communicator(ncclComm &comm) {
    return_bytes(comm.gpu, comm.taken_bytes);
    comm.closed = true;
}

size_t size_of(ncclDataType_t type) {
    switch (type) {
    case ncclUint8: return 1;
    case ncclFloat16:
    case ncclBfloat16: return 2;
    case ncclFloat64: return 8;
    default: return 4;
    }
}

template <class T> T sum_of(T a, T b) { return a + b; }
// As in NCCL's ring, every partial sum is rounded.
template <> __nv_bfloat16 sum_of(__nv_bfloat16 a, __nv_bfloat16 b) {
    return __float2bfloat16_rn(__bfloat162float(a) + __bfloat162float(b));
}
template <> __half sum_of(__half a, __half b) {
    return __float2half_rn(__half2float(a) + __half2float(b));
}

template <class T> void add(void *sums, const std::string &part) {
    T *sum = static_cast<T *>(sums);
    const T *addend = reinterpret_cast<const T *>(part.data());
    std::transform(sum, sum + part.size() / sizeof(T), addend, sum, sum_of<T>);
}

void add(ncclDataType_t type, void *sums, const std::string &part) {
    switch (type) {
    case ncclInt32: return add<uint32_t>(sums, part);
    case ncclFloat32: return add<float>(sums, part);
    case ncclFloat64: return add<double>(sums, part);
    case ncclFloat16: return add<__half>(sums, part);
    case ncclBfloat16: return add<__nv_bfloat16>(sums, part);
    default: die("sums of NCCL's type %d are not emulated", type);
    }
}

// Returns every rank's bytes, once all have made the same call.
std::vector<std::string> collect(const std::vector<int> &processes, const std::string &call,
                                 const void *mine, size_t bytes) {
    const std::string message = call + '\n' + bytes_of(static_cast<const char *>(mine), bytes);
    std::vector<std::string> parts = trade(COLLECTIVE_CHANNEL, message, processes, processes, call);
    for (size_t rank = 0; rank < parts.size(); rank++) {
        const std::string theirs = parts[rank].substr(0, parts[rank].find('\n'));
        if (theirs != call)
            die("collectives do not match: rank %d is in %s, and rank %d in %s", world_rank(),
                call.c_str(), processes[rank], theirs.c_str());
        parts[rank].erase(0, call.size() + 1);
    }
    return parts;
}

enum class Kind { SUM, GATHER, REDUCE_SCATTER };

struct Collective {
    const char *name;
    const void *send;
    void *receive;
    size_t count; // Of the smaller buffer.
    ncclDataType_t type;
    Kind kind;

    size_t bytes() const { return count * size_of(type); }
    size_t sent(const ncclComm &comm) const {
        return bytes() * (kind == Kind::REDUCE_SCATTER ? comm.processes.size() : 1);
    }
    size_t received(const ncclComm &comm) const {
        return bytes() * (kind == Kind::GATHER ? comm.processes.size() : 1);
    }
    // Where the smaller buffer lies in the larger, in place.
    size_t own_place(const ncclComm &comm) const {
        return kind == Kind::SUM ? 0 : bytes() * static_cast<size_t>(comm.rank);
    }
};

void carry_out(const Collective &collective, ncclComm &comm, std::vector<std::string> parts) {
    if (comm.sums_in_switch && collective.kind != Kind::GATHER)
        std::shuffle(parts.begin(), parts.end(), comm.order);
    char *receive = static_cast<char *>(collective.receive);
    const size_t first = collective.kind == Kind::REDUCE_SCATTER ? collective.own_place(comm) : 0;
    for (size_t rank = 0; rank < parts.size(); rank++) {
        const std::string part = parts[rank].substr(first, collective.bytes());
        if (collective.kind == Kind::GATHER || rank == 0)
            part.copy(receive + rank * part.size(), part.size());
        else
            add(collective.type, receive, part);
    }
}

// The buffers must be apart, or exactly in place.
void require_valid_buffers(const Collective &collective, const ncclComm &comm) {
    const size_t sent = collective.sent(comm), received = collective.received(comm);
    require_device_memory(collective.send, sent, "NCCL's send buffer");
    require_device_memory(collective.receive, received, "NCCL's receive buffer");
    const uintptr_t send = reinterpret_cast<uintptr_t>(collective.send);
    const uintptr_t receive = reinterpret_cast<uintptr_t>(collective.receive);
    const size_t distance = collective.kind == Kind::GATHER ? send - receive : receive - send;
    if (send < receive + received && receive < send + sent &&
        distance != collective.own_place(comm))
        die("the buffers of %s overlap, but not in place", collective.name);
}

// Since release 2.22, NCCL connects and takes buffers when it first uses an algorithm.
bool connect_for(const Collective &collective, ncclComm &comm) {
    if (!comm.can_connect) {
        last_error = "Cuda failure 101 'invalid device ordinal'";
        return false;
    }
    const bool is_large = std::max(collective.sent(comm), collective.received(comm)) >= LARGE_BYTES;
    const bool is_new =
        comm.algorithms.insert({static_cast<int>(collective.kind), is_large}).second;
    return !is_new || take_parts(comm, 1);
}

// As in NCCL, the collective never completes: it holds up its stream until ncclCommAbort.
void lose_link(ncclComm &comm, const std::string &call) {
    last_error = "NET/IB: Got completion with error 12";
    comm.async_error = ncclRemoteError;
    wait_until([&] { return comm.closed.load(); }, call);
}

// Kernels of two communicators deadlock if GPUs begin them in different orders. Since release 2.26,
// NCCL can keep to the order of the calls; it reads that wish once.
void require_one_order(ncclComm &comm, cudaStream_t stream) {
    static const bool is_ordered =
        machine().nccl_version >= 22600 && is_set_to("NCCL_LAUNCH_ORDER_IMPLICIT", "1");
    comm.stream = stream;
    std::set<cudaStream_t> streams;
    for (const ncclComm &other : communicators)
        if (!other.closed && other.stream) streams.insert(other.stream);
    if (streams.size() > 1 && !is_ordered)
        die("two communicators on two streams could deadlock, since nothing orders their kernels");
    counts.collective_streams = std::max<uint64_t>(counts.collective_streams, streams.size());
}

// Nothing of a group reaches its stream before the group's end.
thread_local int group_depth;
thread_local std::vector<std::pair<cudaStream_t, std::function<void()>>> grouped;

void launch_unless_in_group() {
    if (group_depth > 0 || grouped.empty()) return;
    counts.collective_groups++;
    for (auto &[stream, work] : grouped) enqueue(stream, std::move(work));
    grouped.clear();
}

ncclResult_t start(const Collective &collective, ncclComm_t comm, cudaStream_t stream) {
    if (!is_open(comm)) return ncclInvalidArgument;
    if (is_to_fail(collective.name)) return ncclSystemError;
    if (comm->gpu != current_gpu() || !is_usable(stream)) return ncclUnhandledCudaError;
    const size_t bytes = collective.sent(*comm);
    if (bytes == 0) return ncclSuccess;
    require_valid_buffers(collective, *comm);
    if (!connect_for(collective, *comm)) return ncclUnhandledCudaError;
    counts.urgent_collectives += is_urgent(stream);
    require_one_order(*comm, stream);
    counts.collectives++;
    counts.collective_bytes += bytes;
    const std::string call = std::string(collective.name) + " of " +
                             std::to_string(collective.count) + " elements of type " +
                             std::to_string(collective.type) + " on " + comm->name;
    grouped.emplace_back(stream, [=] {
        if (is_to_fail("link")) lose_link(*comm, call);
        if (!comm->closed)
            carry_out(collective, *comm, collect(comm->processes, call, collective.send, bytes));
    });
    launch_unless_in_group();
    return ncclSuccess;
}

} // namespace

const char *ncclGetErrorString(ncclResult_t result) {
    switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "unhandled cuda error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclRemoteError: return "remote process exited or there was a network error";
    default: return "unhandled system error";
    }
}

const char *ncclGetLastError(ncclComm_t) { return last_error; }

ncclResult_t ncclGetVersion(int *version) {
    *version = machine().nccl_version;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    static int made;
    if (is_to_fail(__func__)) return ncclSystemError;
    const Meeting meeting = {world_rank(), made++, std::random_device()()};
    *id = {};
    memcpy(id->internal, &meeting, sizeof meeting);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
    *comm = nullptr;
    if (rank < 0 || rank >= ranks) return ncclInvalidArgument;
    Meeting meeting;
    memcpy(&meeting, id.internal, sizeof meeting);
    Member self = {rank, world_rank(), current_gpu(), 0, ""};
    for (const int gpu : machine().visible) self.visible |= uint64_t{1} << gpu;
    if (const char *host_id = getenv("NCCL_HOSTID"))
        strncpy(self.host_id, host_id, sizeof self.host_id - 1);
    const std::vector<Member> members = introduce(meeting, self, static_cast<size_t>(ranks));
    if (share_a_card(members)) {
        last_error = "Duplicate GPU detected";
        return ncclInvalidUsage;
    }
    if (is_to_fail(__func__)) return ncclSystemError;
    ncclComm &made = communicators.emplace_back();
    made.name = "communicator " + std::to_string(meeting.serial) + " of rank " +
                std::to_string(meeting.host_process);
    made.rank = rank;
    made.gpu = self.gpu;
    for (const Member &member : members) made.processes.push_back(member.process);
    made.order.seed(meeting.seed);
    choose_transport(made, members, self);
    if (!take_parts(made, 2)) return ncclUnhandledCudaError;
    *comm = &made;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
    if (!is_open(comm)) return ncclInvalidArgument;
    *error = comm->async_error;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (!is_open(comm)) return ncclInvalidArgument;
    await_device();
    close_communicator(*comm);
    return is_to_fail(__func__) ? ncclSystemError : ncclSuccess;
}

ncclResult_t ncclGroupStart() {
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
    if (group_depth == 0) return ncclInvalidUsage;
    group_depth--;
    launch_unless_in_group();
    return ncclSuccess;
}

// Collectives that are still queued are dropped.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (!is_open(comm)) return ncclInvalidArgument;
    close_communicator(*comm);
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t, ncclComm_t comm, cudaStream_t stream) {
    return start({__func__, send, receive, count, type, Kind::SUM}, comm, stream);
}

ncclResult_t ncclAllGather(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    return start({__func__, send, receive, count, type, Kind::GATHER}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *send, void *receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t, ncclComm_t comm, cudaStream_t stream) {
    return start({__func__, send, receive, count, type, Kind::REDUCE_SCATTER}, comm, stream);
}
