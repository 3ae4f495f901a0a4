// What the parts of the mock driver share. Kernels do not see it.
#pragma once

#define CONSTANT_IN_A_THREAD
#include "emulator.h"

#include <string>
#include <vector>

// Python reads and writes this.
struct Controls {
    int64_t devices;
    int64_t memory_limit;
    int64_t version;
    int64_t memory_used;
    int64_t allocations;
    int64_t uploads;
    int64_t downloads;
    int64_t launches;
    int64_t replays;
    int64_t graphs;  // that are alive
    int64_t keeps_log;
    int64_t accesses[2];  // to global memory: loads, and stores
    int64_t accessed_bytes[2];
    int64_t requests;  // one of a warp's instructions that load or store there
    int64_t sectors;
    int64_t shared_accesses[2];
    int64_t shuffles;
};

extern Controls controls;

namespace emulator {

constexpr size_t STACK_BYTES = 64 << 10;

// What a pointer argument of a user's kernel may reach.
struct Operand {
    std::string name;
    uintptr_t start;
    size_t count;
    size_t element_bytes;
};

struct Launch {
    const Kernel* kernel;
    dim3 grid;
    dim3 block;
    std::vector<char> arguments;
    std::vector<Operand> operands;
};

// A thread, at a point of its life.
struct Moment {
    uint32_t block;
    uint32_t thread;
    uint32_t barriers;  // that the launch's blocks have passed or begun with, so never 0
    uint32_t warp_barriers;
};

// threads.cpp
extern Moment now;
extern const char* stack_now;
dim3 unravel(size_t index, dim3 sizes);
const char* run(const Launch& launch, bool backwards);  // gives what went wrong, or null

// accesses.cpp
void watch_launch(const Launch& launch);
void watch_lane();
void count_requests();

// driver.cpp
bool is_global(uintptr_t address);

}  // namespace emulator
