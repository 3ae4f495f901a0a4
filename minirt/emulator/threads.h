#pragma once

#include "include/emulator.h"

namespace emulator {

constexpr int MOST_THREADS = 1024;
constexpr int POISON = 0xff;  // repeated, it is NaN in every float type

// Gives what went wrong, or null.
const char* run(const Kernel& kernel, dim3 grid, dim3 block, const char* arguments, bool backwards);

struct Traffic {
    int64_t accesses[2];  // loads, stores
    int64_t bytes[2];
};

extern Traffic& traffic;

void mark_global(const char* start, size_t bytes, bool is_global);

}  // namespace emulator
