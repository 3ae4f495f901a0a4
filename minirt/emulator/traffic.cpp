// Counts the loads and stores of global memory. The mock nvcc has g++ call a function here for each access.

#include "threads.h"

namespace {

constexpr int PAGE_BITS = 16;  // an allocation has a guard of this size on each side, so it shares no page
constexpr size_t ENTRIES = 1 << 20;

uintptr_t global_pages[ENTRIES];  // each page of global memory, at its number modulo the size

void count(uintptr_t address, size_t bytes, bool is_store) {
    uintptr_t page = address >> PAGE_BITS;
    if (global_pages[page % ENTRIES] == page) {
        emulator::traffic.accesses[is_store]++;
        emulator::traffic.bytes[is_store] += bytes;
    }
}

}  // namespace

void emulator::mark_global(const char* start, size_t bytes, bool is_global) {
    for (uintptr_t page = uintptr_t(start) >> PAGE_BITS; page <= uintptr_t(start + bytes - 1) >> PAGE_BITS; page++) {
        global_pages[page % ENTRIES] = is_global ? page : 0;
    }
}

#define HOOKS(suffix, size, ...)                                                                                    \
    extern "C" void __asan_load##suffix##_noabort(uintptr_t address, ##__VA_ARGS__) { count(address, size, false); } \
    extern "C" void __asan_store##suffix##_noabort(uintptr_t address, ##__VA_ARGS__) { count(address, size, true); }

HOOKS(1, 1)
HOOKS(2, 2)
HOOKS(4, 4)
HOOKS(8, 8)
HOOKS(16, 16)
HOOKS(N, bytes, size_t bytes)

extern "C" void __asan_handle_no_return() {}
