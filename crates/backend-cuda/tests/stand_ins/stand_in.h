// Stand-ins for libcuda and libcublas, for tests only. They compile against NVIDIA's headers.
//
// They are harsher than a GPU. Device addresses cannot be dereferenced, and each access is checked against its
// allocation. New memory holds NaN. Queued work runs only when its stream is waited for. Misuse is printed, and fails
// the process at exit even if the caller drops the status. They say nothing of speed, or of how PTX runs.
//
//   STAND_IN_DEVICES  a comma-separated list of MIB[:busy][:no-pools][:smNN]; empty for none
//   STAND_IN_FAIL     FUNCTION:N:CODE makes its Nth call return CODE; for "kernel", the Nth faults when it runs
//   STAND_IN_LOG      a file that gets a line for each call, for each kernel and its grid, and when a pool grows
//   STAND_IN_LEAKS    if set, whatever is still held at exit is misuse
//   STAND_IN_WIDE     if set, each kernel is replaced by its 64-bit twin, which only huge operands would reach
//   STAND_IN_SMALL    if set, a device reports 1 MiB in all, so that small convolutions are already cut into tiles
//   STAND_IN_PAGED    if set, a copy to or from the host ends before it returns, as candle expects of pageable memory

#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <string>

namespace stand_in {

extern const int cuda_major;
CUresult elapsed_time(float* milliseconds, CUevent start, CUevent end);

// Logs a call, and returns the status that was injected for it, or 0.
int begin(const char* function);
void log(const std::string& line);
void report_misuse(const char* function, const char* broken_rule);

// Counts a handle that must be destroyed.
void count_handles(int change);

// Null if no context is current.
CUcontext current_context();
int current_capability();
bool is_faulted();

bool is_in_current_context(CUstream stream);

// Queues `work`, which takes a millisecond on the device's clock.
void enqueue(CUstream stream, std::function<void()> work);

// For queued work: the host's copy of device bytes. If they are not in one allocation of its device, or are misaligned,
// it faults the context and returns null.
void* resolve(CUdeviceptr address, size_t bytes, size_t alignment);

struct Kernel {
    size_t parameter_bytes;
    unsigned most_threads;
    void (*run)(const void* parameters);
};

bool add_kernel(const char* element, const char* name, Kernel kernel);
const Kernel* find_kernel(const std::string& element, const std::string& name);
void run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, const void* parameters);

struct Coordinate {
    unsigned x;
};
extern Coordinate threadIdx, blockIdx, gridDim;
void barrier();

}  // namespace stand_in

#define BEGIN(Status) \
    if (int injected = stand_in::begin(__func__)) return Status(injected)

#define REQUIRE(rule, status) \
    if (!(rule)) return stand_in::report_misuse(__func__, #rule), status
