// Sees each load and store of a kernel, since the mock nvcc has g++ call ThreadSanitizer's hooks.
//
// It counts the traffic. In a user's kernel it also stops at an access outside of the operands, and at a race.

#include "include/internals.h"

#include <algorithm>
#include <set>

using namespace emulator;

namespace {

constexpr uintptr_t SECTOR = 32;  // bytes, the least that a GPU fetches
constexpr uintptr_t NEAR_NULL = 1 << 20;

// The latest read of an element, and the latest write.
struct History {
    Moment moments[2];
    bool are_atomic[2];
};

// An instruction that loads or stores. The lanes' n-th passes over it make up one request.
struct Site {
    const void* code;
    size_t passes;  // of the lane that is running
    std::vector<std::vector<uintptr_t>> requests;  // the sectors of each
};

const Launch* launch;
Operand shared;
std::vector<std::vector<History>> histories;  // for each operand, and last for shared memory
std::set<uint32_t> fenced_blocks;
std::vector<Site> sites;
std::string message, access_log;

std::string text_of(dim3 index, dim3 sizes) {
    std::string rest = sizes.y * sizes.z > 1 ? ", " + std::to_string(index.y) : "";
    rest += sizes.z > 1 ? ", " + std::to_string(index.z) : "";
    return rest.empty() ? std::to_string(index.x) : "(" + std::to_string(index.x) + rest + ")";
}

std::string who(Moment moment) {
    std::string thread = text_of(unravel(moment.thread, blockDim), blockDim);
    return "thread " + thread + " of block " + text_of(unravel(moment.block, gridDim), gridDim);
}

std::string element_of(const Operand& operand, uintptr_t address) {
    auto index = int64_t(floor(double(int64_t(address - operand.start)) / operand.element_bytes));
    return operand.name + "[" + std::to_string(index) + "]";
}

bool holds(uintptr_t start, size_t length, uintptr_t address, size_t bytes) {
    return address >= start && address - start + bytes <= length;
}

bool holds(const Operand& operand, uintptr_t address, size_t bytes) {
    return holds(operand.start, operand.count * operand.element_bytes, address, bytes);
}

void stop(bool is_store, const std::string& what) {
    message = who(now) + (is_store ? " writes " : " reads ") + what;
    fail(message.c_str());
}

void stop_stray(uintptr_t address, bool is_store) {
    auto distance = [&](const Operand& operand) {
        uintptr_t end = operand.start + operand.count * operand.element_bytes;
        return address < operand.start ? operand.start - address : address - std::min(address, end);
    };
    auto is_nearer = [&](const Operand& a, const Operand& b) { return distance(a) < distance(b); };
    const Operand& nearest = *std::min_element(launch->operands.begin(), launch->operands.end(), is_nearer);
    std::string size = nearest.name + " has " + std::to_string(nearest.count) + " elements";
    std::string place = "outside of its operands, at what would be " + element_of(nearest, address) + ", where " + size;
    stop(is_store, address < NEAR_NULL ? "through a null pointer" : place);
}

// Whether nothing makes a GPU take `earlier` first. A fence and an atomic counter can order two blocks.
bool is_unordered(Moment earlier, bool is_shared) {
    if (earlier.block != now.block) {
        return earlier.barriers && !is_shared && !fenced_blocks.count(earlier.block);
    }
    bool warp_has_met = earlier.thread / WARP == now.thread / WARP && earlier.warp_barriers != now.warp_barriers;
    return earlier.thread != now.thread && earlier.barriers == now.barriers && !warp_has_met;
}

// Two plain writes may well be of one value. If not, the results change with the order of the threads.
void check_order(const Operand& operand, History& history, uintptr_t address, bool is_store, bool is_atomic) {
    Moment other = history.moments[!is_store];
    if (is_unordered(other, &operand == &shared) && !(is_atomic && history.are_atomic[!is_store])) {
        const char* cure = other.block == now.block ? "a missing barrier" : "blocks cannot wait for each other";
        std::string rival = who(other) + (is_store ? " has read" : " has written");
        stop(is_store, element_of(operand, address) + ", which " + rival + ". That is a race: " + cure);
    }
    history.moments[is_store] = now;
    history.are_atomic[is_store] = is_atomic;
}

void check(uintptr_t address, size_t bytes, bool is_store, bool is_atomic) {
    for (size_t index = 0; index < histories.size(); index++) {
        const Operand& operand = index < launch->operands.size() ? launch->operands[index] : shared;
        if (!holds(operand, address, bytes)) {
            continue;
        }
        for (size_t done = 0; done + operand.element_bytes <= bytes; done += operand.element_bytes) {
            size_t element = (address + done - operand.start) / operand.element_bytes;
            check_order(operand, histories[index][element], address + done, is_store, is_atomic);
            if (controls.keeps_log && &operand != &shared) {
                access_log += operand.name;
                for (size_t number : {operand.count, element, size_t(is_store), size_t(now.block), size_t(now.thread)}) {
                    access_log += " " + std::to_string(number);
                }
                access_log += "\n";
            }
        }
        return;
    }
    auto image = uintptr_t(launch->kernel->image_start);
    bool is_own = holds(uintptr_t(stack_now), STACK_BYTES, address, bytes) ||
                  holds(uintptr_t(launch->arguments.data()), launch->arguments.size(), address, bytes) ||
                  holds(image, uintptr_t(launch->kernel->shared_end) - image, address, bytes);
    if (!is_own) {
        stop_stray(address, is_store);
    }
}

void add_to_request(const void* code, uintptr_t address, size_t bytes) {
    auto site = std::find_if(sites.begin(), sites.end(), [&](const Site& each) { return each.code == code; });
    site = site == sites.end() ? sites.insert(site, {code}) : site;
    site->requests.resize(std::max(site->requests.size(), site->passes + 1));
    std::vector<uintptr_t>& sectors = site->requests[site->passes++];
    for (uintptr_t sector = address / SECTOR; sector <= (address + bytes - 1) / SECTOR; sector++) {
        if (std::find(sectors.rbegin(), sectors.rend(), sector) == sectors.rend()) {
            sectors.push_back(sector);
        }
    }
}

void see(const void* code, uintptr_t address, size_t bytes, bool is_store, bool is_atomic = false) {
    if (!launch->operands.empty()) {
        check(address, bytes, is_store, is_atomic);
    }
    if (holds(shared, address, bytes)) {
        controls.shared_accesses[is_store]++;
    } else if (is_global(address)) {
        controls.accesses[is_store]++;
        controls.accessed_bytes[is_store] += bytes;
        add_to_request(code, address, bytes);
    }
}

}  // namespace

void emulator::watch_launch(const Launch& launched) {
    launch = &launched;
    size_t shared_bytes = launch->kernel->shared_end - launch->kernel->shared_start;
    shared = {"shared memory's word ", uintptr_t(launch->kernel->shared_start), shared_bytes / 4, 4};
    histories.clear();
    for (const Operand& operand : launch->operands) {
        histories.emplace_back(operand.count);
    }
    histories.emplace_back(launch->operands.empty() ? 0 : shared.count);
    fenced_blocks.clear();
    sites.clear();
}

void emulator::watch_lane() {
    for (Site& site : sites) {
        site.passes = 0;
    }
}

void emulator::count_requests() {
    for (Site& site : sites) {
        for (std::vector<uintptr_t>& sectors : site.requests) {
            controls.requests += !sectors.empty();
            controls.sectors += sectors.size();
            sectors.clear();
        }
    }
}

void emulator::fence() {
    fenced_blocks.insert(now.block);
}

void emulator::atomic(const void* address, size_t bytes) {
    auto code = static_cast<const char*>(__builtin_return_address(0));
    see(code, uintptr_t(address), bytes, false, true);
    see(code + 1, uintptr_t(address), bytes, true, true);
}

// A line for each access since the last call: operand, its size, element, whether it is a store, block, thread.
extern "C" const char* mock_take_log() {
    message = std::exchange(access_log, "");
    return message.c_str();
}

#define HOOK(name, size, is_store, ...)                               \
    extern "C" void __tsan_##name(uintptr_t address, ##__VA_ARGS__) { \
        see(__builtin_return_address(0), address, size, is_store);    \
    }
#define HOOKS(size) HOOK(read##size, size, false) HOOK(write##size, size, true)

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
HOOK(read_range, bytes, false, size_t bytes)
HOOK(write_range, bytes, true, size_t bytes)

extern "C" void __tsan_init() {}
