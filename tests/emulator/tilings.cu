// tilings.cu: prints which fused attention kernels the cuda back end chooses on the emulated card,
// as lines of: kernel, head size, whether it has a bias, threads, bytes of shared memory.
#include "backend/cuda/attention_fused.cuh"

#include <cstdio>

int main() {
    backend *card = nullptr;
    if (backend_create(&card, {BACKEND_CUDA, PRECISION_FP32, 1, 0}).code != STATUS_OK) return 1;
    const sm_memory sm = cuda_context_of(card)->sm;
    const bool has_bf16 = cuda_context_of(card)->capability >= CUDA_BF16_CAPABILITY;
    for (int head_size = 64; head_size <= (has_bf16 ? 256 : 64); head_size *= 2)
        for (const int biased : {0, 1}) {
            attention_job job = {};
            job.q.type = has_bf16 ? DTYPE_BF16 : DTYPE_F16;
            job.head_size = head_size;
            job.bias.rows = biased;
            const auto print = [&](const char *name, const attention_kernel &kernel) {
                printf("%s %d %d %d %zu\n", name, head_size, biased, kernel.threads,
                       kernel.shared_bytes);
            };
            print("forward", fused_attention_forward(job, sm));
            print("queries_backward", fused_attention_queries_backward(job, sm));
            print("keys_backward", fused_attention_keys_backward(job, sm));
        }
    backend_destroy(card);
    return 0;
}
