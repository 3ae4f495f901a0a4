// Runs a kernel on one CPU thread: the blocks in turn, and each CUDA thread as a fiber that yields at barriers.
//
// A thread runs as far as it can before the next one starts, and alternate launches take the opposite order. So a
// missing barrier gives stale or poisoned data, and results that differ from run to run.

#include "include/internals.h"

#include <sys/mman.h>
#include <ucontext.h>

using namespace emulator;

dim3 threadIdx, blockIdx, blockDim, gridDim;
Moment emulator::now;
const char* emulator::stack_now;

namespace {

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
    unsigned partners;  // at a barrier of its warp: the lanes that it waits for
    uint64_t offer;  // in a shuffle
    uint32_t warp_barriers;
};

Fiber fibers[MOST_THREADS];
Fiber* current;
Context scheduler;
const Launch* launch;
const char* fault;

void yield(int state) {
    current->state = state;
    swap(&current->context, &scheduler);
}

void run_thread() {
    launch->kernel->run_thread(launch->arguments.data());
    yield(DONE);
}

// Whether all the lanes that it waits for have come, or have ended.
bool may_go_on(const Fiber& fiber, const Fiber* warp, int lanes) {
    for (int lane = 0; lane < lanes; lane++) {
        if (fiber.partners >> lane & 1 && warp[lane].state != fiber.state && warp[lane].state != DONE) {
            return false;
        }
    }
    return true;
}

// Up to the block's next barrier.
void run_warp(Fiber* warp, int lanes, bool backwards) {
    for (unsigned ready = ~0u; ready && !fault;) {
        for (int turn = 0; turn < lanes && !fault; turn++) {
            int lane = backwards ? lanes - 1 - turn : turn;
            if (ready >> lane & 1) {
                current = &warp[lane];
                threadIdx = current->index;
                stack_now = current->stack;
                now.thread = current - fibers;
                now.warp_barriers = current->warp_barriers;
                watch_lane();
                swap(&scheduler, &current->context);
            }
        }
        count_requests();
        ready = 0;
        for (int lane = 0; lane < lanes; lane++) {
            ready |= unsigned(warp[lane].state < DONE && may_go_on(warp[lane], warp, lanes)) << lane;
        }
    }
}

void run_block(int count, bool backwards) {
    for (int index = 0; index < count; index++) {
        fibers[index].state = READY;
        fibers[index].warp_barriers = 0;
        start(&fibers[index].context, fibers[index].stack, run_thread);
    }
    int warps = (count + WARP - 1) / WARP;
    do {
        now.barriers++;
        for (int index = 0; index < warps; index++) {
            int first = WARP * (backwards ? warps - 1 - index : index);
            run_warp(&fibers[first], min(WARP, count - first), backwards);
        }
        for (int index = 0; index < count && !fault; index++) {
            if (fibers[index].state < DONE) {
                fault = "the threads of a warp did not all reach the same barrier";
            } else if (fibers[index].state != fibers[0].state) {
                fault = "the threads of a block did not all reach the same barrier";
            }
        }
    } while (!fault && fibers[0].state != DONE);
}

}  // namespace

void emulator::barrier(int line) {
    yield(line);
}

void emulator::warp_barrier(int line, unsigned lanes) {
    current->partners = lanes;
    current->warp_barriers++;
    yield(DONE - line);
}

int emulator::lane() {
    return now.thread % WARP;
}

// The second barrier keeps each offer until all have taken theirs.
uint64_t emulator::exchange(unsigned lanes, uint64_t offer, int source) {
    current->offer = offer;
    controls.shuffles++;
    warp_barrier(1, lanes);
    size_t partner = now.thread - lane() + source;
    bool takes_part = lanes >> source & 1 && partner < blockDim.x * blockDim.y * blockDim.z;
    uint64_t taken = takes_part && fibers[partner].state != DONE ? fibers[partner].offer : ABSENT;
    warp_barrier(2, lanes);
    return taken;
}

dim3 emulator::unravel(size_t index, dim3 sizes) {
    return {unsigned(index % sizes.x), unsigned(index / sizes.x % sizes.y), unsigned(index / sizes.x / sizes.y)};
}

void emulator::fail(const char* why) {
    fault = why;
    yield(DONE);
}

const char* emulator::run(const Launch& launched, bool backwards) {
    launch = &launched;
    const Kernel* kernel = launch->kernel;
    dim3 grid = gridDim = launch->grid;
    dim3 block = blockDim = launch->block;
    fault = nullptr;
    now = {};
    watch_launch(launched);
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
        now.block = backwards ? blocks - 1 - index : index;
        blockIdx = unravel(now.block, grid);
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
