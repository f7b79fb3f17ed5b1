// The stand-in for libcuda.
//
// Whatever the real driver answers by spoiling a graph's capture is misuse here.

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include "stand_in.h"

// A device and its primary context.
struct CUctx_st {
    size_t total_bytes = 0, used_bytes = 0;
    int capability = 90, retains = 0;
    bool is_busy = false, has_pools = true;
    CUresult fault = CUDA_SUCCESS;
    float milliseconds = 0;
};

struct CUgraph_st {
    std::vector<std::function<void()>> nodes;
    // What it has allocated and not yet freed.
    std::set<CUdeviceptr> allocations;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
    CUcontext context;
    std::deque<std::function<void()>> queue;
    CUgraph capture = nullptr;
};

// What it has mapped counts as used on the device. A wait unmaps what is free and over the threshold.
struct CUmemPoolHandle_st {
    CUcontext context;
    size_t used_bytes = 0, mapped_bytes = 0, threshold = 0;

    void map(size_t bytes) { context->used_bytes += bytes - mapped_bytes, mapped_bytes = bytes; }
};

struct CUevent_st {
    std::shared_ptr<float> time;
};

struct CUfunc_st {
    CUcontext context;
    std::string name;
    const stand_in::Kernel* kernel;
};

struct CUmod_st {
    std::string ptx, element;
    std::deque<CUfunc_st> functions;
};

namespace {

struct Allocation {
    CUdeviceptr start;
    size_t bytes;
    char* data;
    CUcontext context;
    CUmemoryPool pool;
};

// Larger allocations are mapped and never touched whole, so that tests can use strides past 2^32.
constexpr size_t LARGE = 64 << 20;

std::recursive_mutex mutex;
bool is_initialised;
std::vector<CUctx_st> devices;
std::set<CUstream> streams;
std::set<CUmemoryPool> pools;
thread_local std::vector<CUcontext> context_stack;
CUcontext executing;

std::map<CUcontext, CUstream_st> legacy_streams;
thread_local std::map<CUcontext, CUstream_st> per_thread_streams;
int captures;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// The stream that a handle stands for. Null stands for none, so that a forgotten stream shows.
CUstream named(CUstream stream) {
    if (stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) return stream;
    CUcontext context = stand_in::current_context();
    auto& implicit = stream == CU_STREAM_LEGACY ? legacy_streams : per_thread_streams;
    return &implicit.try_emplace(context, CUstream_st{context, {}}).first->second;
}

// By end address. Addresses are never used twice, and are not valid on the host.
std::map<CUdeviceptr, Allocation> allocations;
CUdeviceptr next_address = 0x6000'0000'0000'0000;
Allocation recent[4];

std::vector<CUctx_st> parse_devices(const char* list) {
    std::vector<CUctx_st> parsed;
    std::istringstream entries(list ? list : "262144");
    for (std::string entry; getline(entries, entry, ',');) {
        CUctx_st& device = parsed.emplace_back();
        device.total_bytes = std::stoull(entry) << 20;
        device.is_busy = entry.find(":busy") != entry.npos;
        device.has_pools = entry.find(":no-pools") == entry.npos;
        if (size_t at = entry.find(":sm"); at != entry.npos) device.capability = std::stoi(entry.substr(at + 3));
    }
    return parsed;
}

const Allocation* holder_of(CUdeviceptr address, size_t bytes, CUcontext context) {
    auto found = allocations.upper_bound(address);
    const bool holds = found != allocations.end() && found->second.start <= address && bytes <= found->first - address;
    return holds && found->second.context == context ? &found->second : nullptr;
}

bool is_allocated(CUdeviceptr address, size_t bytes) { return holder_of(address, bytes, stand_in::current_context()); }

// A graph allocates at the address that it was given when it was captured.
CUresult allocate(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, bool is_replay = false) {
    CUcontext context = is_replay ? executing : stand_in::current_context();
    const size_t spare = pool ? pool->mapped_bytes - pool->used_bytes : 0;
    if (bytes > context->total_bytes - context->used_bytes + spare) return CUDA_ERROR_OUT_OF_MEMORY;
    void* data = bytes < LARGE
                     ? memset(malloc(bytes), 0xff, bytes)
                     : mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!is_replay) *address = next_address;
    next_address += (bytes / 256 + 1) * 256 + (1ull << 36);
    allocations[*address + bytes] = {*address, bytes, static_cast<char*>(data), context, pool};
    (pool ? pool->used_bytes : context->used_bytes) += bytes;
    if (pool && bytes > spare) pool->map(pool->used_bytes), stand_in::log("a pool grows");
    stand_in::count_handles(1);
    return CUDA_SUCCESS;
}

void release(Allocation freed) {
    if (!allocations.erase(freed.start + freed.bytes)) return stand_in::report_misuse("a free", "it is the only one");
    freed.bytes < LARGE ? free(freed.data) : void(munmap(freed.data, freed.bytes));
    (freed.pool ? freed.pool->used_bytes : freed.context->used_bytes) -= freed.bytes;
    memset(recent, 0, sizeof recent);
    stand_in::count_handles(-1);
}

void drain(CUstream stream) {
    executing = stream->context;
    memset(recent, 0, sizeof recent);
    for (; !stream->queue.empty(); stream->queue.pop_front()) stream->queue.front()();
    for (CUmemoryPool pool : pools) pool->map(std::clamp(pool->threshold, pool->used_bytes, pool->mapped_bytes));
}

// Queues a copy in which a null host pointer stands for the device address beside it.
CUresult copy(CUstream stream, void* to_host, CUdeviceptr to, const void* from_host, CUdeviceptr from, size_t bytes) {
    REQUIRE(stand_in::is_in_current_context(stream), CUDA_ERROR_INVALID_HANDLE);
    REQUIRE((to_host || is_allocated(to, bytes)) && (from_host || is_allocated(from, bytes)), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!named(stream)->capture || !(to_host || from_host), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(to_host || from_host || to + bytes <= from || from + bytes <= to, CUDA_ERROR_INVALID_VALUE);
    stand_in::enqueue(stream, [=] {
        void* target = to_host ? to_host : stand_in::resolve(to, bytes, 1);
        const void* source = from_host ? from_host : stand_in::resolve(from, bytes, 1);
        if (target && source) memcpy(target, source, bytes);
    });
    if (getenv("STAND_IN_PAGED") && (to_host || from_host)) drain(named(stream));
    return CUDA_SUCCESS;
}

}  // namespace

namespace stand_in {

CUcontext current_context() { return context_stack.empty() ? nullptr : context_stack.back(); }
int current_capability() { return current_context()->capability; }

bool is_faulted() {
    std::lock_guard lock(mutex);
    return current_context()->fault != CUDA_SUCCESS;
}

bool is_in_current_context(CUstream stream) {
    std::lock_guard lock(mutex);
    return named(stream) != stream || (streams.count(stream) && stream->context == current_context());
}

void enqueue(CUstream stream, std::function<void()> work) {
    std::lock_guard lock(mutex);
    const auto timed = [=] {
        if (executing->fault == CUDA_SUCCESS) work();
        executing->milliseconds += 1;
    };
    stream = named(stream);
    stream->capture ? stream->capture->nodes.push_back(timed) : stream->queue.push_back(timed);
}

void* resolve(CUdeviceptr address, size_t bytes, size_t alignment) {
    Allocation& cached = recent[address >> 36 & 3];
    if (address - cached.start >= cached.bytes || bytes > cached.start + cached.bytes - address) {
        const Allocation* holder = holder_of(address, bytes, executing);
        if (!holder) return executing->fault = CUDA_ERROR_ILLEGAL_ADDRESS, nullptr;
        cached = *holder;
    }
    if (address & (alignment - 1)) return executing->fault = CUDA_ERROR_MISALIGNED_ADDRESS, nullptr;
    return cached.data + (address - cached.start);
}

}  // namespace stand_in

using stand_in::current_context, stand_in::is_in_current_context;

#define INITIALISED              \
    std::lock_guard lock(mutex); \
    BEGIN(CUresult);             \
    REQUIRE(is_initialised, CUDA_ERROR_NOT_INITIALIZED)

#define ON_DEVICE(ordinal) \
    INITIALISED;           \
    REQUIRE(size_t(ordinal) < devices.size(), CUDA_ERROR_INVALID_DEVICE)

#define IN_CONTEXT \
    INITIALISED;   \
    REQUIRE(current_context() && current_context()->retains > 0, CUDA_ERROR_INVALID_CONTEXT)

// A fault is sticky.
#define IN_LIVE_CONTEXT \
    IN_CONTEXT;         \
    if (current_context()->fault) return current_context()->fault

#define OUTSIDE_CAPTURES \
    REQUIRE(captures == 0 || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)

extern "C" {

CUresult cuInit(unsigned flags) {
    std::lock_guard lock(mutex);
    BEGIN(CUresult);
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    if (!is_initialised) devices = parse_devices(getenv("STAND_IN_DEVICES"));
    is_initialised = !devices.empty();
    return is_initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) {
    BEGIN(CUresult);
    return *version = stand_in::cuda_major * 1000, CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
    switch (error) {
        case CUDA_ERROR_OUT_OF_MEMORY: return *text = "out of memory", CUDA_SUCCESS;
        case CUDA_ERROR_NO_DEVICE: return *text = "no device is detected", CUDA_SUCCESS;
        case CUDA_ERROR_DEVICE_UNAVAILABLE: return *text = "the device is busy", CUDA_SUCCESS;
        case CUDA_ERROR_ILLEGAL_ADDRESS: return *text = "an illegal memory access", CUDA_SUCCESS;
        default: return *text = nullptr, CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDeviceGetCount(int* count) {
    INITIALISED;
    return *count = int(devices.size()), CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    ON_DEVICE(ordinal);
    return *device = ordinal, CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int len, CUdevice device) {
    ON_DEVICE(device);
    return snprintf(name, len, "Stand-in GPU"), CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
    ON_DEVICE(device);
    return *bytes = getenv("STAND_IN_SMALL") ? 1 << 20 : devices[device].total_bytes, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    ON_DEVICE(device);
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
            return *value = devices[device].capability / 10, CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
            return *value = devices[device].capability % 10, CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return *value = devices[device].has_pools, CUDA_SUCCESS;
        // Only one, so that small operands already take several turns of a grid.
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 1, CUDA_SUCCESS;
        default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    ON_DEVICE(device);
    if (devices[device].is_busy) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    devices[device].retains++;
    return *context = &devices[device], stand_in::count_handles(1), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ON_DEVICE(device);
    REQUIRE(devices[device].retains-- > 0, CUDA_ERROR_INVALID_CONTEXT);
    return stand_in::count_handles(-1), CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    INITIALISED;
    REQUIRE(context && context->retains > 0, CUDA_ERROR_INVALID_CONTEXT);
    return context_stack.push_back(context), stand_in::count_handles(1), CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    IN_CONTEXT;
    return *context = current_context(), context_stack.pop_back(), stand_in::count_handles(-1), CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
    IN_CONTEXT;
    return *device = CUdevice(current_context() - devices.data()), CUDA_SUCCESS;
}

// cudarc links these five.
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = current_context(), CUDA_SUCCESS; }
CUresult cuCtxDestroy(CUcontext) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuCtxSetCurrent(CUcontext context) {
    INITIALISED;
    return context_stack.assign(1, context), CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
    static std::map<CUcontext, CUmemPoolHandle_st> default_pools;
    IN_LIVE_CONTEXT;
    REQUIRE(bytes > 0 && is_in_current_context(stream) && !named(stream)->capture, CUDA_ERROR_INVALID_VALUE);
    const CUmemPoolHandle_st empty{current_context()};
    return allocate(address, bytes, &default_pools.try_emplace(current_context(), empty).first->second);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    IN_LIVE_CONTEXT;
    REQUIRE(is_in_current_context(stream) && stream != CU_STREAM_LEGACY, CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(!named(stream)->capture, CUDA_ERROR_ILLEGAL_STATE);
    return named(stream)->capture = new CUgraph_st, captures++, stand_in::count_handles(1), CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
    IN_CONTEXT;
    REQUIRE(is_in_current_context(stream), CUDA_ERROR_INVALID_HANDLE);
    *status = named(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    INITIALISED;
    return std::swap(*mode, capture_mode), CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    IN_LIVE_CONTEXT;
    REQUIRE(is_in_current_context(stream) && named(stream)->capture, CUDA_ERROR_ILLEGAL_STATE);
    REQUIRE(capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL, CUDA_ERROR_ILLEGAL_STATE);
    // A graph that leaves memory allocated cannot be launched twice.
    REQUIRE(named(stream)->capture->allocations.empty(), CUDA_ERROR_INVALID_VALUE);
    return *graph = std::exchange(named(stream)->capture, nullptr), captures--, CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    IN_LIVE_CONTEXT;
    return *executable = new CUgraphExec_st{*graph}, stand_in::count_handles(1), CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    IN_LIVE_CONTEXT;
    REQUIRE(is_in_current_context(stream) && !named(stream)->capture, CUDA_ERROR_INVALID_HANDLE);
    for (const auto& node : executable->nodes) named(stream)->queue.push_back(node);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return delete graph, stand_in::count_handles(-1), CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return delete graph, stand_in::count_handles(-1), CUDA_SUCCESS; }

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    IN_LIVE_CONTEXT;
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
    streams.insert(*stream = new CUstream_st{current_context(), {}});
    return stand_in::count_handles(1), CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    IN_CONTEXT;
    REQUIRE(is_in_current_context(stream), CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(!named(stream)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return drain(named(stream)), current_context()->fault;
}

CUresult cuStreamDestroy(CUstream stream) {
    IN_CONTEXT;
    REQUIRE(streams.count(stream) && is_in_current_context(stream), CUDA_ERROR_INVALID_HANDLE);
    drain(stream), streams.erase(stream), delete stream;
    return stand_in::count_handles(-1), CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
    IN_LIVE_CONTEXT;
    return *total = current_context()->total_bytes, *free = *total - current_context()->used_bytes, CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    IN_LIVE_CONTEXT;
    OUTSIDE_CAPTURES;
    REQUIRE(bytes > 0, CUDA_ERROR_INVALID_VALUE);
    return allocate(address, bytes, nullptr);
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
    IN_LIVE_CONTEXT;
    OUTSIDE_CAPTURES;
    REQUIRE(current_context()->has_pools, CUDA_ERROR_NOT_SUPPORTED);
    CUmemPoolProps plain{};
    plain.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    plain.location = {CU_MEM_LOCATION_TYPE_DEVICE, int(current_context() - devices.data())};
    REQUIRE(memcmp(properties, &plain, sizeof plain) == 0, CUDA_ERROR_INVALID_VALUE);
    pools.insert(*pool = new CUmemPoolHandle_st{current_context()});
    return stand_in::count_handles(1), CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
    IN_CONTEXT;
    OUTSIDE_CAPTURES;
    REQUIRE(pools.count(pool) && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CUDA_ERROR_INVALID_VALUE);
    return pool->threshold = *static_cast<cuuint64_t*>(value), CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    IN_CONTEXT;
    OUTSIDE_CAPTURES;
    REQUIRE(pools.erase(pool) && pool->used_bytes == 0, CUDA_ERROR_INVALID_VALUE);
    return pool->map(0), delete pool, stand_in::count_handles(-1), CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
    IN_LIVE_CONTEXT;
    REQUIRE(pools.count(pool) && pool->context == current_context(), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(bytes > 0 && is_in_current_context(stream), CUDA_ERROR_INVALID_VALUE);
    const CUresult status = allocate(address, bytes, pool);
    if (CUgraph graph = named(stream)->capture; graph && !status) {
        graph->allocations.insert(*address);
        graph->nodes.push_back([=, start = *address]() mutable { allocate(&start, bytes, pool, true); });
    }
    return status;
}

// It is not documented to wait, so it does not: queued work that uses the memory faults.
CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    OUTSIDE_CAPTURES;
    const Allocation* held = holder_of(address, 1, current_context());
    REQUIRE(held && held->start == address && !held->pool, CUDA_ERROR_INVALID_VALUE);
    return release(*held), current_context()->fault;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    IN_CONTEXT;
    const Allocation* held = holder_of(address, 1, current_context());
    REQUIRE(held && held->start == address && held->pool && is_in_current_context(stream), CUDA_ERROR_INVALID_VALUE);
    if (CUgraph graph = named(stream)->capture) {
        REQUIRE(graph->allocations.erase(address), CUDA_ERROR_INVALID_VALUE);
        graph->nodes.push_back([address] { release(allocations.upper_bound(address)->second); });
        return release(*held), CUDA_SUCCESS;
    }
    named(stream)->queue.push_back([freed = *held] { release(freed); });
    return current_context()->fault;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
    IN_LIVE_CONTEXT;
    REQUIRE(is_allocated(address, bytes) && is_in_current_context(stream), CUDA_ERROR_INVALID_VALUE);
    stand_in::enqueue(stream, [=] {
        void* data = stand_in::resolve(address, bytes, 1);
        if (data && (bytes < LARGE || value != 0 || madvise(data, bytes, MADV_DONTNEED) != 0))
            memset(data, value, bytes);
    });
    return CUDA_SUCCESS;
}

// The host's bytes are read or written late, as pinned ones are.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    IN_LIVE_CONTEXT;
    return copy(stream, nullptr, to, from, 0, bytes);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    IN_LIVE_CONTEXT;
    return copy(stream, to, 0, nullptr, from, bytes);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    IN_LIVE_CONTEXT;
    return copy(stream, nullptr, to, nullptr, from, bytes);
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    IN_LIVE_CONTEXT;
    REQUIRE(!(flags & CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_VALUE);
    return *event = new CUevent_st, stand_in::count_handles(1), CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    IN_LIVE_CONTEXT;
    REQUIRE(event && is_in_current_context(stream), CUDA_ERROR_INVALID_HANDLE);
    event->time = std::make_shared<float>(-1);
    named(stream)->queue.push_back([time = event->time] { *time = executing->milliseconds; });
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    IN_CONTEXT;
    return delete event, stand_in::count_handles(-1), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    IN_LIVE_CONTEXT;
    OUTSIDE_CAPTURES;
    const char *ptx = static_cast<const char*>(image), *version = strstr(ptx, "\n.version "),
               *target = strstr(ptx, "\n.target ");
    char element[8];
    int major, minor, capability;
    REQUIRE(sscanf(ptx, "// polyblas kernels on %7[^,]", element) == 1 && version && target, CUDA_ERROR_INVALID_PTX);
    REQUIRE(sscanf(version, " .version %d.%d", &major, &minor) == 2, CUDA_ERROR_INVALID_PTX);
    // CUDA 12.0 reads PTX up to 8.0, and 13.0 up to 9.0.
    REQUIRE(major * 10 + minor <= (stand_in::cuda_major - 4) * 10, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    REQUIRE(sscanf(target, " .target sm_%d", &capability) == 1 && capability <= current_context()->capability,
            CUDA_ERROR_INVALID_PTX);
    return *module = new CUmod_st{ptx, element, {}}, stand_in::count_handles(1), CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    IN_LIVE_CONTEXT;
    OUTSIDE_CAPTURES;
    std::string chosen = name;
    if (getenv("STAND_IN_WIDE") && chosen.ends_with("_32")) chosen.replace(chosen.size() - 2, 2, "64");
    const stand_in::Kernel* kernel = stand_in::find_kernel(module->element, chosen);
    REQUIRE(kernel, CUDA_ERROR_NOT_FOUND);
    const std::string parameter = chosen + "_param_0[" + std::to_string(kernel->parameter_bytes) + "]";
    REQUIRE(module->ptx.find(parameter) != module->ptx.npos, CUDA_ERROR_NOT_FOUND);
    return *function = &module->functions.emplace_back(CUfunc_st{current_context(), name, kernel}), CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT;
    OUTSIDE_CAPTURES;
    return delete module, stand_in::count_handles(-1), CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads, size_t) {
    IN_LIVE_CONTEXT;
    REQUIRE(unsigned(threads) == function->kernel->most_threads, CUDA_ERROR_INVALID_VALUE);
    return *blocks = 5, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
    IN_LIVE_CONTEXT;
    const stand_in::Kernel& kernel = *function->kernel;
    REQUIRE(function->context == current_context() && is_in_current_context(stream), CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(grid_x >= 1 && grid_x <= 0x7fffffff, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(block_x >= 1 && block_x <= 1024 && block_x <= kernel.most_threads, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(kernel.parameter_bytes <= 4096 && parameters && !extra, CUDA_ERROR_INVALID_VALUE);
    // A GPU allows more, which no kernel needs and this does not emulate.
    REQUIRE(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && shared_bytes == 0, CUDA_ERROR_INVALID_VALUE);
    stand_in::log(function->name);
    stand_in::log(std::to_string(grid_x) + " blocks");
    const CUresult fault = CUresult(stand_in::begin("kernel"));
    std::vector<CUdeviceptr> copied(kernel.parameter_bytes / sizeof(CUdeviceptr));
    memcpy(copied.data(), parameters[0], kernel.parameter_bytes);
    stand_in::enqueue(stream, [=, &kernel] {
        executing->fault = fault;
        if (!fault) stand_in::run_grid(kernel, grid_x, block_x, copied.data());
    });
    return CUDA_SUCCESS;
}

}  // extern "C"

CUresult stand_in::elapsed_time(float* milliseconds, CUevent start, CUevent end) {
    IN_LIVE_CONTEXT;
    REQUIRE(start->time && end->time, CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(*start->time >= 0 && *end->time >= 0, CUDA_ERROR_NOT_READY);
    return *milliseconds = *end->time - *start->time, CUDA_SUCCESS;
}
