// The CUDA runtime of two simulated GPUs, whose memory is main memory.
#pragma once

#include <cuda_runtime_api.h>

#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <string>

inline std::string setting(const char* name) { return getenv(name) ? getenv(name) : ""; }

inline void trace(const std::string& line) {
    std::ofstream(setting("SIMULATOR_TRACE"), std::ios::app) << line + '\n';
}

constexpr int DEVICES = 2;
constexpr size_t GPU_ALIGNMENT = 256;
inline thread_local int current_device = 0;

struct Allocation {
    size_t bytes;
    int device;
};

// By its start.
inline std::map<const char*, Allocation> allocations;
inline std::mutex allocations_mutex;

// Whether these bytes are on the current GPU.
inline bool is_on_gpu(const void* data, size_t bytes) {
    std::lock_guard lock(allocations_mutex);
    auto* start = static_cast<const char*>(data);
    auto after = allocations.upper_bound(start);
    if (after == allocations.begin()) return false;
    auto& [base, allocation] = *std::prev(after);
    return allocation.device == current_device && start + bytes <= base + allocation.bytes;
}

extern "C" {

const char* cudaGetErrorString(cudaError_t) { return "the simulator refuses these arguments"; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = DEVICES, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return free(stream), cudaSuccess; }

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
    return *stream = static_cast<cudaStream_t>(malloc(1)), cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= DEVICES) return cudaErrorInvalidDevice;
    return current_device = device, cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* gpu, int) {
    *gpu = {};
    ("simulated GPU" + setting("SIMULATOR_GPU")).copy(gpu->name, sizeof gpu->name - 1);
    std::string given = setting("SIMULATOR_CAPABILITY");
    int capability = given.empty() ? 86 : std::stoi(given);
    gpu->major = capability / 10, gpu->minor = capability % 10;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void** start, size_t bytes) {
    trace("allocate");
    if (posix_memalign(start, GPU_ALIGNMENT, bytes)) return cudaErrorMemoryAllocation;
    std::lock_guard lock(allocations_mutex);
    allocations[static_cast<char*>(*start)] = {bytes, current_device};
    return cudaSuccess;
}

cudaError_t cudaFree(void* start) {
    std::lock_guard lock(allocations_mutex);
    if (!allocations.erase(static_cast<char*>(start))) return cudaErrorInvalidValue;
    return free(start), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
    bool is_as_said = is_on_gpu(to, bytes) == (kind != cudaMemcpyDeviceToHost) &&
                      is_on_gpu(from, bytes) == (kind != cudaMemcpyHostToDevice);
    if (!is_as_said) return cudaErrorInvalidValue;
    trace("copy");
    return std::memcpy(to, from, bytes), cudaSuccess;
}
}
