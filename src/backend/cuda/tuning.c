/* tuning.c: finds whether one of cuBLASLt's algorithms beats cuBLAS's own choice for a matmul. */
#include "backend/algorithms.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/matmul.h"

#include <math.h>
#include <string.h>

enum { MOST_CANDIDATES = 8, ROUNDS = 3, CALLS_IN_A_ROUND = 3 };
static const double least_gain = 0.03;

struct contest {
    struct backend *backend;
    struct matmul matmul;
    cudaEvent_t start, end;
    cublasLtMatmulHeuristicResult_t candidates[MOST_CANDIDATES];
    int count;
    double seconds[MOST_CANDIDATES], default_seconds; /* Infinite for one that is out. */
};

/* NULL is the default. False if the library declines the algorithm, or on a failure. */
static bool multiply(const struct contest *contest, const cublasLtMatmulAlgo_t *algorithm) {
    struct backend *backend = contest->backend;
    if (!algorithm)
        return cuda_check_blas(backend, cuda_multiply_by_default(backend, &contest->matmul),
                               "cublasGemmEx");
    const cublasStatus_t result = cuda_multiply_with(backend, &contest->matmul, algorithm);
    return result != CUBLAS_STATUS_NOT_SUPPORTED &&
           cuda_check_blas(backend, result, "cublasLtMatmul");
}

static double seconds_of(const struct contest *contest, const cublasLtMatmulAlgo_t *algorithm) {
    struct backend *backend = contest->backend;
    cudaStream_t stream = cuda_context_of(backend)->stream;
    if (!multiply(contest, algorithm))
        return INFINITY; /* It loads the kernel, and hides the launches. */
    cuda_check(backend, cudaEventRecord(contest->start, stream), "cudaEventRecord");
    for (int i = 0; i < CALLS_IN_A_ROUND; i++) multiply(contest, algorithm);
    cuda_check(backend, cudaEventRecord(contest->end, stream), "cudaEventRecord");
    float milliseconds = 0;
    if (backend_finish(backend).code != STATUS_OK ||
        !cuda_check(backend, cudaEventElapsedTime(&milliseconds, contest->start, contest->end),
                    "cudaEventElapsedTime"))
        return INFINITY;
    return (double)milliseconds / 1000 / CALLS_IN_A_ROUND;
}

static void fill_operands(const struct contest *contest, bool whole) {
    cuda_fill_for_trial(contest->backend, contest->matmul.a, 1, whole);
    cuda_fill_for_trial(contest->backend, contest->matmul.b, 2, whole);
    cuda_fill_for_trial(contest->backend, contest->matmul.c, 3, whole);
}

/* All take turns, so that a clock that sinks under the power cap favours none. */
static void time_all(struct contest *contest) {
    fill_operands(contest, false);
    contest->default_seconds = INFINITY;
    for (int i = 0; i < contest->count; i++) contest->seconds[i] = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        contest->default_seconds = fmin(contest->default_seconds, seconds_of(contest, NULL));
        for (int i = 0; i < contest->count; i++)
            if (contest->candidates[i].state == CUBLAS_STATUS_SUCCESS)
                contest->seconds[i] =
                    fmin(contest->seconds[i], seconds_of(contest, &contest->candidates[i].algo));
    }
}

static uint64_t result_of(const struct contest *contest, const cublasLtMatmulAlgo_t *algorithm,
                          bool whole) {
    fill_operands(contest, whole);
    multiply(contest, algorithm);
    return cuda_hash(contest->backend, contest->matmul.c);
}

/* Sums of small whole numbers are exact in any order, so a right algorithm gives the default's
 * bits. Sums of other numbers show an order that changes from call to call. */
static bool is_sound(const struct contest *contest, const cublasLtMatmulAlgo_t *algorithm) {
    if (result_of(contest, algorithm, true) != result_of(contest, NULL, true)) return false;
    const uint64_t first = result_of(contest, algorithm, false);
    return result_of(contest, algorithm, false) == first;
}

static struct tuning_trial judge(struct contest *contest) {
    struct tuning_trial trial = {.default_seconds = contest->default_seconds,
                                 .seconds = contest->default_seconds};
    for (; trial.rejected < contest->count; trial.rejected++) {
        int best = 0;
        for (int i = 1; i < contest->count; i++)
            if (contest->seconds[i] < contest->seconds[best]) best = i;
        if (!(contest->seconds[best] < (1 - least_gain) * contest->default_seconds)) break;
        if (is_sound(contest, &contest->candidates[best].algo)) {
            trial.is_won = true;
            trial.seconds = contest->seconds[best];
            memcpy(&trial.winner, &contest->candidates[best].algo, sizeof trial.winner);
            break;
        }
        contest->seconds[best] = INFINITY;
    }
    return trial;
}

static status allocate(struct backend *backend, tensor *x) {
    return backend_allocate(backend, &x->data, (size_t)(x->rows * x->stride) * dtype_size(x->type),
                            false, "a matmul to be tuned");
}

static status hold(struct tuning_trial *out, struct contest *contest) {
    struct backend *backend = contest->backend;
    TRY(backend_reserve(backend, &(struct workload){0}));
    TRY(allocate(backend, &contest->matmul.a));
    TRY(allocate(backend, &contest->matmul.b));
    TRY(allocate(backend, &contest->matmul.c));
    cuda_check(backend, cudaEventCreateWithFlags(&contest->start, 0), "cudaEventCreateWithFlags");
    cuda_check(backend, cudaEventCreateWithFlags(&contest->end, 0), "cudaEventCreateWithFlags");
    const cublasStatus_t listed = cuda_list_algorithms(
        backend, &contest->matmul, contest->candidates, MOST_CANDIDATES, &contest->count);
    if (listed == CUBLAS_STATUS_NOT_SUPPORTED)
        contest->count = 0;
    else
        cuda_check_blas(backend, listed, "cublasLtMatmulAlgoGetHeuristic");
    TRY(backend_finish(backend));
    time_all(contest);
    *out = judge(contest);
    return backend_finish(backend);
}

status cuda_try_algorithms(struct tuning_trial *out, struct backend *backend, struct matmul shape) {
    shape.a.data = shape.b.data = shape.c.data = NULL;
    shape.alpha = 1;
    struct contest contest = {backend, shape, .count = 0};
    const status held = hold(out, &contest);
    if (contest.start) cuda_check(backend, cudaEventDestroy(contest.start), "cudaEventDestroy");
    if (contest.end) cuda_check(backend, cudaEventDestroy(contest.end), "cudaEventDestroy");
    backend_release(backend, contest.matmul.a.data, false);
    backend_release(backend, contest.matmul.b.data, false);
    backend_release(backend, contest.matmul.c.data, false);
    return held;
}
