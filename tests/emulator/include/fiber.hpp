// fiber.hpp: a stack with a place to resume. A kernel changes fiber 32 times for each warp-wide
// instruction, so on x86-64 that is a few inline instructions. Elsewhere it is swapcontext.
#pragma once
#include <stddef.h>
#include <ucontext.h>

namespace emulator {

#ifdef __x86_64__
struct Fiber {
    void *stack, *frame, *resume_at;

    void prepare(char *memory, size_t bytes, void (*entry)()) {
        // As if `entry` had been called from address 0, where backtraces end.
        stack = memory + bytes - sizeof(void *);
        frame = nullptr;
        resume_at = reinterpret_cast<void *>(entry);
    }
};

// The compiler saves whatever is live, since every register is named as overwritten.
__attribute__((always_inline)) inline void switch_fiber(Fiber *from, Fiber *to) {
    asm volatile("lea 1f(%%rip), %%rax\n"
                 "mov %%rsp, (%0)\n"
                 "mov %%rbp, 8(%0)\n"
                 "mov %%rax, 16(%0)\n"
                 "mov (%1), %%rsp\n"
                 "mov 8(%1), %%rbp\n"
                 "jmp *16(%1)\n"
                 "1:"
                 : "+D"(from), "+S"(to)
                 :
                 : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
                   "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
                   "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
}
#else
struct Fiber {
    ucontext_t context;

    void prepare(char *memory, size_t bytes, void (*entry)()) {
        getcontext(&context);
        context.uc_stack = {memory, 0, bytes};
        makecontext(&context, entry, 0);
    }
};

inline void switch_fiber(Fiber *from, Fiber *to) { swapcontext(&from->context, &to->context); }
#endif

} // namespace emulator
