// A mock libcuda.so.1, with the calls that minirt and PyCUDA make, and as strict as the real one may be.
//
// Work on a stream is only queued, and runs when the host waits for it. So a result that is read too early, or a
// source that is reused too early, is wrong here every time. Fresh memory is poisoned and ends at a guard page, every
// copy must stay within one allocation, and calls need the right context.
//
// Its clock is made up, and models one thing: a host takes longer to issue a launch than a GPU to run a small kernel.

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "include/internals.h"

enum Result {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    NOT_FOUND = 500,
    NOT_READY = 600,
    LAUNCH_FAILED = 719,
    CAPTURE_UNSUPPORTED = 900,
};

Controls controls = {atoi(getenv("MINIRT_EMULATED_GPUS") ?: "0"), 16ll << 30, 13000};

namespace {

constexpr size_t PAGE = 64 << 10;  // an allocation has a guard of this size on each side, so it shares no page
constexpr size_t PAGE_ENTRIES = 1 << 20;
constexpr size_t ALIGNMENT = 256;

constexpr int CAPABILITY = 90;
constexpr int MULTIPROCESSORS = 132;
constexpr int MOST_DEVICES = 16;
constexpr double ISSUE_MICROSECONDS = 10;
constexpr double KERNEL_MICROSECONDS = 1;
constexpr double THREAD_MICROSECONDS = 1e-5;

using Work = std::vector<std::function<void()>>;
using Context = intptr_t;  // one more than its device, plus a multiple of MOST_DEVICES unless it is the primary one

int device_of(Context context) {
    return (context - 1) % MOST_DEVICES;
}

struct Stream {
    Context context;
    Work queued;
    std::unique_ptr<Work> captured;
};

struct ContextStack : std::vector<Context> {
    ~ContextStack() {
        if (!empty()) {  // as PyCUDA does
            fputs("a thread ended inside a CUDA context\n", stderr);
            abort();
        }
    }
};

struct Allocation {
    size_t bytes;
    Context context;  // or 0 for pinned memory
    char* pages;
    size_t mapped;
};

struct Function {
    const emulator::Kernel* kernel;
    Context context;
    bool backwards;
};

struct Event {
    bool done;
    double microseconds;
};

std::mutex mutex;
auto& allocations = *new std::map<char*, Allocation>;  // never destroyed, since Python frees things late
auto& streams = *new std::vector<Stream*>;
thread_local ContextStack contexts;
thread_local bool capturing;
thread_local std::vector<emulator::Operand> next_operands;
double host_clock, device_clock;
const char* fault;
std::string reported_fault;
uintptr_t global_pages[PAGE_ENTRIES];  // each page of global memory, at its number modulo the size

bool is_current(Context context) {
    return !contexts.empty() && contexts.back() == context;
}

const Allocation* allocation_of(const void* address, size_t bytes) {
    auto after = allocations.upper_bound((char*)address);
    if (after == allocations.begin()) {
        return nullptr;
    }
    auto& [start, allocation] = *std::prev(after);
    return (char*)address + bytes <= start + allocation.bytes ? &allocation : nullptr;
}

bool is_on(const Stream* stream, const void* address, size_t bytes) {
    const Allocation* allocation = allocation_of(address, bytes);
    return allocation && device_of(allocation->context) == device_of(stream->context);
}

void mark_global(const char* start, size_t bytes, bool is_global) {
    for (uintptr_t page = uintptr_t(start) / PAGE; page <= uintptr_t(start + bytes - 1) / PAGE; page++) {
        global_pages[page % PAGE_ENTRIES] = is_global ? page : 0;
    }
}

Result allocate(char** address, size_t bytes, Context context) {
    if (bytes == 0) {
        return INVALID_VALUE;
    }
    if (context && bytes > uint64_t(std::max<int64_t>(0, controls.memory_limit - controls.memory_used))) {
        return OUT_OF_MEMORY;
    }
    size_t usable = (bytes + PAGE - 1) / PAGE * PAGE;
    char* pages = (char*)mmap(nullptr, usable + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + PAGE, usable, PROT_READ | PROT_WRITE)) {
        return OUT_OF_MEMORY;
    }
    *address = pages + PAGE + (usable - bytes) / ALIGNMENT * ALIGNMENT;
    memset(*address, emulator::POISON, bytes);
    allocations[*address] = {bytes, context, pages, usable + 2 * PAGE};
    controls.memory_used += context ? bytes : 0;
    controls.allocations++;
    mark_global(*address, bytes, context != 0);
    return SUCCESS;
}

Result release(char* address) {
    auto found = allocations.find(address);
    if (found == allocations.end()) {
        return INVALID_VALUE;
    }
    controls.memory_used -= found->second.context ? found->second.bytes : 0;
    mark_global(address, found->second.bytes, false);
    munmap(found->second.pages, found->second.mapped);
    allocations.erase(found);
    return SUCCESS;
}

Result enqueue(Stream* stream, std::function<void()> work) {
    if (!stream->captured) {
        host_clock = std::max(host_clock, device_clock) + ISSUE_MICROSECONDS;
        stream->queued.push_back([issued = host_clock] { device_clock = std::max(device_clock, issued); });
    }
    (stream->captured ? *stream->captured : stream->queued).push_back(std::move(work));
    return SUCCESS;
}

Result finish(Stream* stream) {
    if (capturing) {
        return CAPTURE_UNSUPPORTED;
    }
    for (auto& work : std::exchange(stream->queued, {})) {
        if (!fault) {
            work();
        }
    }
    if (!fault) {
        return SUCCESS;
    }
    reported_fault = std::exchange(fault, nullptr);
    return LAUNCH_FAILED;
}

}  // namespace

bool emulator::is_global(uintptr_t address) {
    return address >= PAGE && global_pages[address / PAGE % PAGE_ENTRIES] == address / PAGE;
}

#define REQUIRE(condition, result) \
    if (!(condition)) {            \
        return result;             \
    }

#define IN_CONTEXT               \
    std::lock_guard lock(mutex); \
    REQUIRE(!contexts.empty(), INVALID_CONTEXT)

#define ON_STREAM \
    IN_CONTEXT    \
    REQUIRE(stream && is_current(stream->context), INVALID_CONTEXT)

extern "C" {

Result cuInit(unsigned) {
    return controls.devices ? SUCCESS : NO_DEVICE;
}

Result cuGetErrorString(Result result, const char** text) {
    thread_local std::string message;
    message = result == LAUNCH_FAILED ? reported_fault : "error " + std::to_string(result) + " of the mock driver";
    *text = message.c_str();
    return SUCCESS;
}

Result cuDriverGetVersion(int* version) {
    *version = controls.version;
    return SUCCESS;
}

Result cuDeviceGetCount(int* count) {
    *count = controls.devices;
    return SUCCESS;
}

Result cuDeviceGet(int* device, int index) {
    *device = index;
    return index < controls.devices ? SUCCESS : INVALID_DEVICE;
}

Result cuDeviceGetName(char* name, int length, int) {
    strncpy(name, "emulator", length);
    return SUCCESS;
}

Result cuDeviceComputeCapability(int* major, int* minor, int) {
    *major = CAPABILITY / 10;
    *minor = CAPABILITY % 10;
    return SUCCESS;
}

Result cuDeviceGetAttribute(int* value, int attribute, int) {
    REQUIRE(attribute == 16, INVALID_VALUE)
    *value = MULTIPROCESSORS;
    return SUCCESS;
}

Result cuCtxCreate_v2(Context* context, unsigned, int device) {
    static int created;
    contexts.push_back(*context = device + 1 + MOST_DEVICES * ++created);
    return SUCCESS;
}

Result cuCtxSynchronize() {
    IN_CONTEXT
    for (Stream* stream : streams) {
        if (is_current(stream->context)) {
            REQUIRE(!stream->captured, CAPTURE_UNSUPPORTED)
            if (Result result = finish(stream)) {
                return result;
            }
        }
    }
    return SUCCESS;
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
    *context = device + 1;
    return SUCCESS;
}

Result cuCtxPushCurrent_v2(Context context) {
    contexts.push_back(context);
    return SUCCESS;
}

Result cuCtxPopCurrent_v2(Context* context) {
    REQUIRE(!contexts.empty(), INVALID_CONTEXT)
    *context = contexts.back();
    contexts.pop_back();
    return SUCCESS;
}

int mock_context_depth() {
    return contexts.size();
}

Result cuMemAlloc_v2(char** address, size_t bytes) {
    IN_CONTEXT
    REQUIRE(!capturing, CAPTURE_UNSUPPORTED)
    return allocate(address, bytes, contexts.back());
}

Result cuMemHostAlloc(char** address, size_t bytes, unsigned) {
    IN_CONTEXT
    return allocate(address, bytes, 0);
}

Result cuMemFree_v2(char* address) {
    IN_CONTEXT
    return release(address);
}

Result cuMemFreeHost(char* address) {
    return cuMemFree_v2(address);
}

Result cuPointerGetAttribute(void* value, int attribute, char* address) {
    std::lock_guard lock(mutex);
    const Allocation* allocation = allocation_of(address, 1);
    REQUIRE(allocation && allocation->context, INVALID_VALUE)
    if (attribute == 1) {
        *static_cast<Context*>(value) = allocation->context;
    } else {
        *static_cast<int*>(value) = device_of(allocation->context);
    }
    return SUCCESS;
}

Result cuStreamCreate(Stream** stream, unsigned) {
    IN_CONTEXT
    streams.push_back(*stream = new Stream{contexts.back()});
    return SUCCESS;
}

Result cuStreamSynchronize(Stream* stream) {
    IN_CONTEXT
    return uintptr_t(stream) <= 2 ? SUCCESS : finish(stream);  // nothing is ever queued on the default streams
}

Result cuMemcpyHtoDAsync_v2(char* target, const char* source, size_t bytes, Stream* stream) {
    ON_STREAM
    REQUIRE(is_on(stream, target, bytes), INVALID_VALUE)
    controls.uploads++;
    return enqueue(stream, [=] { memcpy(target, source, bytes); });
}

Result cuMemcpyDtoHAsync_v2(char* target, const char* source, size_t bytes, Stream* stream) {
    ON_STREAM
    REQUIRE(is_on(stream, source, bytes), INVALID_VALUE)
    controls.downloads++;
    enqueue(stream, [=] { memcpy(target, source, bytes); });
    return allocation_of(target, bytes) ? SUCCESS : finish(stream);
}

Result cuMemcpyDtoDAsync_v2(char* target, const char* source, size_t bytes, Stream* stream) {
    ON_STREAM
    REQUIRE(is_on(stream, target, bytes) && is_on(stream, source, bytes), INVALID_VALUE)
    return enqueue(stream, [=] { memcpy(target, source, bytes); });
}

// From any GPU.
Result cuMemcpyAsync(char* target, const char* source, size_t bytes, Stream* stream) {
    ON_STREAM
    REQUIRE(is_on(stream, target, bytes) && allocation_of(source, bytes), INVALID_VALUE)
    return enqueue(stream, [=] { memcpy(target, source, bytes); });
}

Result cuEventCreate(std::shared_ptr<Event>** event, unsigned) {
    IN_CONTEXT
    *event = new std::shared_ptr<Event>(new Event{});
    return SUCCESS;
}

Result cuEventRecordWithFlags(std::shared_ptr<Event>* handle, Stream* stream, unsigned is_graph_node) {
    ON_STREAM
    REQUIRE(bool(is_graph_node) == bool(stream->captured), INVALID_VALUE)
    return enqueue(stream, [event = *handle] { *event = {true, device_clock}; });
}

Result cuEventElapsedTime(float* milliseconds, std::shared_ptr<Event>* start, std::shared_ptr<Event>* end) {
    IN_CONTEXT
    REQUIRE((*start)->done && (*end)->done, NOT_READY)
    *milliseconds = ((*end)->microseconds - (*start)->microseconds) / 1e3;
    return SUCCESS;
}

Result cuEventDestroy_v2(std::shared_ptr<Event>* event) {
    IN_CONTEXT
    delete event;
    return SUCCESS;
}

// The image is a shared library. Its section headers come last, which gives its size.
Result cuModuleLoadDataEx(void** module, const Elf64_Ehdr* image, unsigned count, int*, void** options) {
    IN_CONTEXT
    for (unsigned index = 1; index < count; index += 2) {
        options[index] = nullptr;  // PyCUDA asks for two logs and their sizes
    }
    REQUIRE(memcmp(image->e_ident, ELFMAG, SELFMAG) == 0, INVALID_IMAGE)
    dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);  // the image needs this library's symbols
    std::string path = std::filesystem::temp_directory_path() / ("cubin-" + std::to_string(clock()) + "-XXXXXX");
    int file = mkstemp(path.data());
    ssize_t bytes = image->e_shoff + image->e_shnum * image->e_shentsize;
    *module = write(file, image, bytes) == bytes ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
    close(file);
    unlink(path.c_str());
    REQUIRE(*module, INVALID_IMAGE)
    auto target = static_cast<const emulator::Target*>(dlsym(*module, "emulator_target"));
    REQUIRE(target && target->toolkit <= controls.version / 1000, INVALID_IMAGE)
    REQUIRE(target->is_ptx ? target->capability <= CAPABILITY : target->capability == CAPABILITY, NO_BINARY_FOR_GPU)
    return SUCCESS;
}

Result cuModuleGetFunction(Function** function, void* module, const char* name) {
    IN_CONTEXT
    auto kernel = static_cast<const emulator::Kernel*>(dlsym(module, ("emulated_" + std::string(name)).c_str()));
    REQUIRE(kernel, NOT_FOUND)
    *function = new Function{kernel, contexts.back()};
    return SUCCESS;
}

// Before a launch of a user's kernel, for each of its pointers.
void mock_operand(const char* name, uintptr_t start, size_t count, size_t element_bytes) {
    next_operands.push_back({name, start, count, element_bytes});
}

Result cuFuncSetBlockShape(Function*, int, int, int) {
    return SUCCESS;
}

// PyCUDA passes the arguments as one buffer: extra is {tag, buffer, tag, &size, end}.
Result cuLaunchKernel(
    Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
    unsigned block_z, unsigned, Stream* stream, void**, void** extra
) {
    auto operands = std::exchange(next_operands, {});
    ON_STREAM
    REQUIRE(is_current(function->context), INVALID_CONTEXT)
    size_t threads = size_t(block_x) * block_y * block_z;
    REQUIRE(threads && threads <= emulator::MOST_THREADS && block_z <= 64, INVALID_VALUE)
    REQUIRE(grid_x && grid_y && grid_z && grid_x < 1u << 31 && grid_y <= 65535 && grid_z <= 65535, INVALID_VALUE)
    size_t bytes = *static_cast<size_t*>(extra[3]);
    REQUIRE(bytes == function->kernel->argument_bytes, INVALID_VALUE)
    controls.launches += !stream->captured;
    std::vector<char> arguments((char*)extra[1], (char*)extra[1] + bytes);
    dim3 grid = {grid_x, grid_y, grid_z};
    dim3 block = {block_x, block_y, block_z};
    emulator::Launch launch = {function->kernel, grid, block, arguments, operands};
    return enqueue(stream, [=] {
        device_clock += KERNEL_MICROSECONDS + THREAD_MICROSECONDS * threads * grid_x * grid_y * grid_z;
        function->backwards = !function->backwards;
        fault = emulator::run(launch, function->backwards);
    });
}

Result cuStreamBeginCapture_v2(Stream* stream, int) {
    ON_STREAM
    REQUIRE(!stream->captured, CAPTURE_UNSUPPORTED)
    stream->captured = std::make_unique<Work>();
    capturing = true;
    return SUCCESS;
}

Result cuStreamEndCapture(Stream* stream, Work** graph) {
    ON_STREAM
    REQUIRE(stream->captured && capturing, INVALID_VALUE)
    *graph = stream->captured.release();
    capturing = false;
    controls.graphs++;
    return SUCCESS;
}

Result cuGraphInstantiateWithFlags(Work** executable, Work* graph, uint64_t) {
    IN_CONTEXT
    *executable = new Work(*graph);
    controls.graphs++;
    return SUCCESS;
}

Result cuGraphLaunch(Work* executable, Stream* stream) {
    ON_STREAM
    controls.replays++;
    enqueue(stream, [] {});
    stream->queued.insert(stream->queued.end(), executable->begin(), executable->end());
    return SUCCESS;
}

Result cuGraphDestroy(Work* graph) {
    IN_CONTEXT
    delete graph;
    controls.graphs--;
    return SUCCESS;
}

Result cuGraphExecDestroy(Work* executable) {
    return cuGraphDestroy(executable);
}

}  // extern "C"
