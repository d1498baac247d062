// planted.cu: small programs, each with a bug that can be switched on, for the emulator to catch.
//
//     emulated-planted CASE right|buggy
#include "test_support.cuh"

#include <cublas_v2.h>
#include <mpi.h>
#include <nccl.h>
#include <numeric>
#include <string>

namespace {

constexpr unsigned COUNT = 64; // Threads of a block, and elements of an array.
constexpr size_t BYTES = COUNT * sizeof(float);

// 0, 1, 2 and so on.
float *ramp() {
    std::vector<float> values(COUNT);
    std::iota(values.begin(), values.end(), 0.0f);
    return uploaded(values);
}

void expect_ramp(const float *values, float slope) {
    for (unsigned i = 0; i < COUNT; i++)
        if (values[i] != slope * static_cast<float>(i)) give_up("wrong result");
}

void expect_ramp_on_device(const float *x, float slope, cudaStream_t stream = nullptr) {
    expect_ramp(downloaded(x, COUNT, stream).data(), slope);
}

cudaStream_t new_stream() {
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

float *pinned() {
    void *memory;
    check(cudaMallocHost(&memory, BYTES));
    return static_cast<float *>(memory);
}

DEVICE float *shared_floats() { return reinterpret_cast<float *>(shared_memory()); }

__global__ void clear(float *x) { x[threadIdx.x] = 0; }
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }

// ---- Kernels: each should leave the ramp as it is ----

template <unsigned PARTNER> __global__ void swap_through_shared(float *x, bool buggy) {
    shared_floats()[threadIdx.x ^ PARTNER] = x[threadIdx.x ^ PARTNER];
    if (!buggy) PARTNER < 32 ? __syncwarp() : __syncthreads();
    x[threadIdx.x] = shared_floats()[threadIdx.x];
}

__global__ void copy_asynchronously(float *x, bool buggy) {
    const unsigned first = 4 * threadIdx.x;
    if (first < COUNT) cp_async(shared_floats() + first, x + first, true);
    cp_async_commit();
    buggy ? cp_async_wait<1>() : cp_async_wait<0>();
    __syncthreads();
    x[threadIdx.x] = shared_floats()[threadIdx.x];
    __syncthreads();
    cp_async_wait<0>();
}

template <unsigned SKIPPERS> __global__ void skip_barrier(float *, bool buggy) {
    if (!buggy || threadIdx.x >= SKIPPERS) __syncthreads();
}

__global__ void sum_in_shared(float *x, bool buggy) {
    if (!buggy) shared_floats()[threadIdx.x] = 0;
    x[threadIdx.x] += shared_floats()[threadIdx.x];
}

__global__ void read_neighbour(float *x, bool buggy) {
    if (buggy || threadIdx.x + 1 < COUNT) shared_floats()[threadIdx.x] = x[threadIdx.x + 1];
}

__global__ void write_before(float *x, bool buggy) {
    if (threadIdx.x == 0) x[buggy ? -1 : 0] = 0;
}

__global__ void write_shared_neighbour(float *, bool buggy) {
    shared_floats()[threadIdx.x + buggy] = 0;
}

__global__ void read_vector(float *x, bool buggy) {
    shared_floats()[threadIdx.x] = reinterpret_cast<float4 *>(x + buggy)->x;
}

template <void (*KERNEL)(float *, bool)> void keeps_ramp(bool buggy) {
    float *x = ramp();
    check(launch_kernel(KERNEL, 1, COUNT, BYTES, nullptr, x, buggy));
    expect_ramp_on_device(x, 1);
}

// Rows that are 128 bytes apart all lie in the same banks.
__global__ void load_matrices(bool buggy) {
    uint32_t parts[4];
    ldmatrix(parts, shared_memory() + size_t{buggy ? 128u : 144u} * threadIdx.x);
}

void conflicting_rows(bool buggy) {
    check(launch_kernel(load_matrices, 1, 32, size_t{32} * 144, nullptr, buggy));
    check(cudaDeviceSynchronize());
}

// ---- Memory ----

void write_into_gap(bool buggy) {
    float *x = uploaded(std::vector<float>(buggy ? COUNT - 1 : COUNT));
    check(launch_kernel(clear, 1, COUNT, 0, nullptr, x));
    check(cudaDeviceSynchronize());
}

void read_on_host(bool buggy) {
    const float *x = ramp();
    buggy ? expect_ramp(x, 1) : expect_ramp_on_device(x, 1);
}

void use_fresh_memory(bool buggy) {
    float *x = fresh<float>(COUNT);
    if (!buggy) check(cudaMemsetAsync(x, 0, BYTES, nullptr));
    expect_ramp_on_device(x, 0);
}

void use_freed_memory(bool buggy) {
    float *x = ramp();
    if (buggy) check(cudaFree(x));
    check(launch_kernel(twice, 1, COUNT, 0, nullptr, x));
    check(cudaDeviceSynchronize());
}

// ---- What only tracing shows: each gives the right result in both orders ----

void pass_host_pointer(bool buggy) {
    std::vector<float> host(COUNT);
    check(launch_kernel(clear, 1, COUNT, 0, nullptr, buggy ? host.data() : ramp()));
    check(cudaDeviceSynchronize());
}

void read_gap(bool buggy) {
    float *x = uploaded(std::vector<float>(buggy ? COUNT - 1 : COUNT));
    check(launch_kernel(read_neighbour, 1, COUNT, BYTES, nullptr, x, false));
    check(cudaDeviceSynchronize());
}

// A shuffle brings the lanes together, but does not order their memory accesses.
__global__ void swap_across_shuffle(float *x, bool buggy) {
    shared_floats()[threadIdx.x ^ 1] = x[threadIdx.x ^ 1];
    buggy ? static_cast<void>(shuffle(0, 0)) : __syncwarp();
    x[threadIdx.x] = shared_floats()[threadIdx.x];
}

void write_from_two_blocks(bool buggy) {
    float *x = ramp();
    check(launch_kernel(clear, buggy ? 2 : 1, COUNT, 0, nullptr, x));
    expect_ramp_on_device(x, 0);
}

// ---- Launches ----

void launch_twice(dim3 grid, size_t shared_bytes) {
    float *x = ramp();
    check(launch_kernel(twice, grid, COUNT, shared_bytes, nullptr, x));
    expect_ramp_on_device(x, 2);
}

void empty_grid(bool buggy) { launch_twice(buggy ? 0 : 1, 0); }

void tall_grid(bool buggy) { launch_twice(dim3(1, buggy ? 65536 : 1), 0); }

void fill_shared_memory(bool buggy) {
    cudaDeviceProp card;
    check(cudaGetDeviceProperties(&card, 0));
    launch_twice(1, card.sharedMemPerBlockOptin + buggy);
}

// ---- Streams ----

void order(cudaStream_t first, cudaStream_t second) {
    cudaEvent_t event;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    check(cudaEventRecord(event, first));
    check(cudaStreamWaitEvent(second, event, 0));
}

// The main stream fills an array, a second one doubles it, and the main one reads it.
void fork_and_join(bool forks, bool joins) {
    cudaStream_t main_stream = new_stream(), side_stream = new_stream();
    float *x = fresh<float>(COUNT);
    check(cudaMemcpyAsync(x, ramp(), BYTES, cudaMemcpyDeviceToDevice, main_stream));
    if (forks) order(main_stream, side_stream);
    check(launch_kernel(twice, 1, COUNT, 0, side_stream, x));
    if (joins) order(side_stream, main_stream);
    expect_ramp_on_device(x, 2, main_stream);
}

void read_download(bool buggy) {
    float *host = pinned();
    check(cudaMemcpyAsync(host, ramp(), BYTES, cudaMemcpyDeviceToHost, nullptr));
    if (!buggy) check(cudaStreamSynchronize(nullptr));
    expect_ramp(host, 1);
}

// Only pageable memory may be reused as soon as its upload is queued.
void reuse_upload_source(bool buggy) {
    float pageable[COUNT], *host = buggy ? pinned() : pageable, *x = fresh<float>(COUNT);
    std::iota(host, host + COUNT, 0.0f);
    check(cudaMemcpyAsync(x, host, BYTES, cudaMemcpyHostToDevice, nullptr));
    memset(host, 0, BYTES);
    expect_ramp_on_device(x, 1);
}

// ---- Graphs ----

cudaGraph_t capture_doubling(cudaStream_t stream, float *x, bool waits) {
    cudaGraph_t graph;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    check(launch_kernel(twice, 1, COUNT, 0, stream, x));
    if (waits) check(cudaStreamSynchronize(stream));
    check(cudaStreamEndCapture(stream, &graph));
    return graph;
}

// Captures do no work, so only the two launches double the ramp.
void replay_twice(bool waits, bool moves) {
    const cudaStream_t stream = new_stream();
    float *x = ramp(), *other = ramp();
    cudaGraphExec_t graph;
    check(cudaGraphInstantiate(&graph, capture_doubling(stream, x, waits), 0));
    check(cudaGraphLaunch(graph, stream));
    emulatedExpectGraph(capture_doubling(stream, moves ? other : x, false));
    check(cudaGraphLaunch(graph, stream));
    expect_ramp_on_device(x, 4, stream);
}

// ---- cuBLAS ----

struct Product {
    float factor = 1;
    int leading = COUNT;
    cudaDataType result_type = CUDA_R_32F;
    cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
};

// Multiplies the ramp, as one column, by a 1 x 1 matrix, into memory that holds NaN.
void multiply(Product product) {
    cublasHandle_t blas;
    float *c = fresh<float>(COUNT);
    const float one = 1, zero = 0, *b = uploaded(std::vector<float>{product.factor});
    cublasStatus_t status = cublasCreate(&blas);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, COUNT, 1, 1, &one, ramp(), CUDA_R_32F,
                              product.leading, b, CUDA_R_32F, 1, &zero, c, product.result_type,
                              COUNT, product.compute, CUBLAS_GEMM_DEFAULT);
    if (status != CUBLAS_STATUS_SUCCESS) give_up(cublasGetStatusString(status));
    expect_ramp_on_device(c, product.factor);
    cublasDestroy(blas);
}

void short_leading_dimension(bool buggy) { multiply({1, buggy ? 63 : 64}); }

void narrowing_product(bool buggy) { multiply({1, COUNT, buggy ? CUDA_R_16BF : CUDA_R_32F}); }

void product_in_tf32(bool buggy) {
    multiply(
        {buggy ? 1 + 0x1p-12f : 1 + 0x1p-10f, COUNT, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32});
}

// ---- NCCL, on two ranks ----

void check_nccl(ncclResult_t result) {
    if (result != ncclSuccess) give_up(ncclGetLastError(nullptr));
}

ncclComm_t new_communicator(int rank) {
    ncclUniqueId id;
    if (rank == 0) check_nccl(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    ncclComm_t comm;
    check_nccl(ncclCommInitRank(&comm, 2, id, rank));
    return comm;
}

enum class Slip { order, count, type, absence, shared_gpu };

// Sums the ramp over each of two communicators. Rank 1 makes the slip.
template <Slip SLIP> void sum_twice(bool buggy) {
    int rank;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const auto slips = [&](Slip slip) { return buggy && rank == 1 && slip == SLIP; };
    if (SLIP == Slip::shared_gpu && !buggy) setenv("NCCL_HOSTID", rank ? "second" : "first", 1);
    check(cudaSetDevice(SLIP == Slip::shared_gpu ? 0 : rank));
    ncclComm_t comms[] = {new_communicator(rank), new_communicator(rank)};
    if (slips(Slip::order)) std::swap(comms[0], comms[1]);
    float *x = ramp();
    if (slips(Slip::absence)) MPI_Barrier(MPI_COMM_WORLD);
    for (ncclComm_t comm : comms)
        check_nccl(ncclAllReduce(x, x, COUNT - slips(Slip::count),
                                 slips(Slip::type) ? ncclInt32 : ncclFloat32, ncclSum, comm,
                                 nullptr));
    expect_ramp_on_device(x, 4);
    for (ncclComm_t comm : comms) check_nccl(ncclCommDestroy(comm));
    MPI_Finalize();
}

const std::pair<std::string_view, void (*)(bool)> CASES[] = {
    {"missing_barrier", keeps_ramp<swap_through_shared<32>>},
    {"missing_warp_barrier", keeps_ramp<swap_through_shared<1>>},
    {"missing_async_wait", keeps_ramp<copy_asynchronously>},
    {"divergent_lanes", keeps_ramp<skip_barrier<1>>},
    {"divergent_warps", keeps_ramp<skip_barrier<32>>},
    {"fresh_shared_memory", keeps_ramp<sum_in_shared>},
    {"overrun", keeps_ramp<read_neighbour>},
    {"underrun", keeps_ramp<write_before>},
    {"shared_overrun", keeps_ramp<write_shared_neighbour>},
    {"misaligned_vector", keeps_ramp<read_vector>},
    {"bank_conflicts", conflicting_rows},
    {"overrun_into_gap", write_into_gap},
    {"host_read", read_on_host},
    {"fresh_memory", use_fresh_memory},
    {"freed_memory", use_freed_memory},
    {"host_pointer", pass_host_pointer},
    {"read_of_gap", read_gap},
    {"shuffle_as_barrier", keeps_ramp<swap_across_shuffle>},
    {"race_between_blocks", write_from_two_blocks},
    {"empty_grid", empty_grid},
    {"tall_grid", tall_grid},
    {"too_much_shared_memory", fill_shared_memory},
    {"missing_fork_event", [](bool buggy) { fork_and_join(!buggy, true); }},
    {"missing_join_event", [](bool buggy) { fork_and_join(true, !buggy); }},
    {"missing_sync", read_download},
    {"pinned_source_reused", reuse_upload_source},
    {"wait_in_capture", [](bool buggy) { replay_twice(buggy, false); }},
    {"stale_graph", [](bool buggy) { replay_twice(false, buggy); }},
    {"short_leading_dimension", short_leading_dimension},
    {"narrowing_product", narrowing_product},
    {"tf32_for_exact_work", product_in_tf32},
    {"collective_order", sum_twice<Slip::order>},
    {"collective_count", sum_twice<Slip::count>},
    {"collective_type", sum_twice<Slip::type>},
    {"collective_absence", sum_twice<Slip::absence>},
    {"shared_gpu", sum_twice<Slip::shared_gpu>},
};

} // namespace

int main(int argc, char **argv) {
    for (const auto &[name, run] : CASES) {
        if (argc != 3 || name != argv[1]) continue;
        run(std::string_view(argv[2]) == "buggy");
        return 0;
    }
    fputs("usage: emulated-planted CASE right|buggy\n", stderr);
    return 2;
}
