// CUDA's failures as exceptions, the choice of a GPU, and which GPUs an engine is built for.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <vector>

#include "log.hpp"

inline void cuda(cudaError_t status, const std::string& failure) {
    if (status == cudaSuccess) return;
    throw std::runtime_error(failure + "\n  CUDA: " + cudaGetErrorString(status));
}

inline int current_gpu() {
    int device = 0;
    cuda(cudaGetDevice(&device), "there is no GPU to run on");
    return device;
}

// Makes a GPU the thread's current one, for as long as this lives.
class OnGpu {
public:
    explicit OnGpu(int device) : device(device), earlier(current_gpu()) {
        cuda(cudaSetDevice(device), "cannot select GPU " + std::to_string(device));
    }

    OnGpu(const OnGpu&) = delete;

    ~OnGpu() {
        if (earlier != device) cudaSetDevice(earlier);
    }

private:
    int device, earlier;
};

// That of the current GPU, as 86 stands for 8.6, or 0 if there is no GPU.
inline int32_t compute_capability() {
    int device = 0;
    cudaDeviceProp gpu{};
    if (cudaGetDevice(&device) != cudaSuccess) return 0;
    cuda(cudaGetDeviceProperties(&gpu, device), "cannot ask about the GPU");
    return gpu.major * 10 + gpu.minor;
}

// Throws if this edition cannot build for GPUs of a compute capability.
inline void require_support([[maybe_unused]] int32_t capability) {
#ifdef TRT_MAJOR_RTX
    // The members of `ComputeCapability`.
    std::vector<int32_t> supported{75, 80, 86, 89, 120};
    if (TRT_MAJOR_RTX * 100 + TRT_MINOR_RTX >= 105) supported.push_back(121);
    if (std::count(supported.begin(), supported.end(), capability)) return;
    auto text = [](int32_t it) { return std::to_string(it / 10) + '.' + std::to_string(it % 10); };
    std::string list;
    for (int32_t other : supported) list += (list.empty() ? "" : ", ") + text(other);
    throw std::runtime_error("TensorRT-RTX does not support compute capability " +
                             text(capability) + ", only " + list + ": use TensorRT 10 or 11");
#endif
}

// Has the engine built for these compute capabilities, or with none for the current GPU. If there
// is no GPU either, TensorRT-RTX builds for its defaults, which leave out 7.5.
inline void set_targets([[maybe_unused]] nvinfer1::IBuilderConfig& config,
                        std::vector<int32_t> targets) {
#ifdef TRT_MAJOR_RTX
    if (int32_t present = targets.empty() ? compute_capability() : 0) targets = {present};
    if (targets.empty()) return;
    int32_t count = static_cast<int32_t>(targets.size());
    checked(config.setNbComputeCapabilities(count), "cannot set the compute capabilities");
    for (int32_t i = 0; i < count; ++i) {
        require_support(targets[i]);
        auto target = static_cast<nvinfer1::ComputeCapability>(targets[i]);
        checked(config.setComputeCapability(target, i), "cannot set a compute capability");
    }
#else
    checked(targets.empty(), "only TensorRT-RTX builds for named compute capabilities");
#endif
}
