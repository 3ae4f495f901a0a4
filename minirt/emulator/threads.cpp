// Runs a kernel on one CPU thread: the blocks in turn, and each CUDA thread as a fiber that yields at barriers.
//
// A thread runs as far as it can before the next one starts, and alternate launches take the opposite order. So a
// missing barrier gives stale or poisoned data, and results that differ from run to run.

#include "include/emulator.h"

#include <sys/mman.h>
#include <ucontext.h>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr size_t STACK_BYTES = 64 << 10;
constexpr int WARP = 32;
constexpr int READY = 0;  // above it, the line of the barrier at which a fiber waits for its block
constexpr int DONE = -1;  // below it, the same for its warp

#ifdef __x86_64__  // swapcontext makes a system call each time, which would take most of the time

struct Context {
    void** stack_pointer;
};

__attribute__((naked, noipa)) void swap(Context* from, Context* to) {
    asm("push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov (%rsi), %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; pop %rax; jmp *%rax");
}

void start(Context* context, char* stack, void (*entry)()) {
    void** top = reinterpret_cast<void**>(stack + STACK_BYTES);
    top[-2] = reinterpret_cast<void*>(entry);
    context->stack_pointer = top - 8;
}

#else

using Context = ucontext_t;

void swap(Context* from, Context* to) {
    swapcontext(from, to);
}

void start(Context* context, char* stack, void (*entry)()) {
    getcontext(context);
    context->uc_stack.ss_sp = stack;
    context->uc_stack.ss_size = STACK_BYTES;
    makecontext(context, entry, 0);
}

#endif

struct Fiber {
    Context context;
    char* stack;
    dim3 index;
    int state;
};

Fiber fibers[emulator::MOST_THREADS];
Fiber* current;
Context scheduler;
const emulator::Kernel* kernel;
const char* arguments;
const char* fault;

void yield(int state) {
    current->state = state;
    swap(&current->context, &scheduler);
}

void run_thread() {
    kernel->run_thread(arguments);
    yield(DONE);
}

dim3 unravel(size_t index, dim3 sizes) {
    return {unsigned(index % sizes.x), unsigned(index / sizes.x % sizes.y), unsigned(index / sizes.x / sizes.y)};
}

void require_same_state(int first, int count, const char* otherwise) {
    for (int index = first; index < first + count && !fault; index++) {
        fault = fibers[index].state == fibers[first].state ? nullptr : otherwise;
    }
}

// Up to the block's next barrier.
void run_warp(int first, int count, bool backwards) {
    for (bool goes_on = true; goes_on && !fault;) {
        goes_on = false;
        for (int lane = 0; lane < count && !fault; lane++) {
            current = &fibers[first + (backwards ? count - 1 - lane : lane)];
            threadIdx = current->index;
            swap(&scheduler, &current->context);
            goes_on |= current->state < DONE;
        }
        if (goes_on) {
            require_same_state(first, count, "the threads of a warp did not all reach the same barrier");
        }
    }
}

void run_block(int count, bool backwards) {
    for (int index = 0; index < count; index++) {
        fibers[index].state = READY;
        start(&fibers[index].context, fibers[index].stack, run_thread);
    }
    int warps = (count + WARP - 1) / WARP;
    do {
        for (int index = 0; index < warps; index++) {
            int first = WARP * (backwards ? warps - 1 - index : index);
            run_warp(first, min(WARP, count - first), backwards);
        }
        require_same_state(0, count, "the threads of a block did not all reach the same barrier");
    } while (!fault && fibers[0].state != DONE);
}

}  // namespace

void emulator::barrier(int line) {
    yield(line);
}

void emulator::warp_barrier(int line) {
    yield(DONE - line);
}

void emulator::fail(const char* why) {
    fault = why;
    yield(DONE);
}

const char* emulator::run(const Kernel& launched, dim3 grid, dim3 block, const char* packed, bool backwards) {
    kernel = &launched;
    arguments = packed;
    gridDim = grid;
    blockDim = block;
    fault = nullptr;
    int threads = block.x * block.y * block.z;
    for (int index = 0; index < threads; index++) {
        if (!fibers[index].stack) {
            void* pages = mmap(nullptr, STACK_BYTES + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            fibers[index].stack = static_cast<char*>(pages) + index % 64 * 64;  // staggered over the cache's sets
        }
        fibers[index].index = unravel(index, block);
    }
    memset(kernel->shared_start, POISON, kernel->shared_end - kernel->shared_start);
    size_t blocks = size_t(grid.x) * grid.y * grid.z;
    for (size_t index = 0; index < blocks && !fault; index++) {
        blockIdx = unravel(backwards ? blocks - 1 - index : index, grid);
        run_block(threads, backwards);
    }
    return fault;
}

// What -fsanitize calls. Its own library would end the process.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) {
    emulator::fail("misaligned address");
}

extern "C" void __ubsan_handle_out_of_bounds(void*, void*) {
    emulator::fail("an index is beyond its array");
}
