// Loads a serialised engine on the current GPU, and runs it.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <string_view>

#include "network.hpp"

inline void cuda(cudaError_t status, const std::string& failure) {
    if (status == cudaSuccess) return;
    throw std::runtime_error(failure + "\n  CUDA: " + cudaGetErrorString(status));
}

// The memory of one input or output for one run.
struct Binding {
    const char* name;
    void* data;
    bool is_on_gpu;
};

class Engine {
public:
    explicit Engine(std::string_view plan) {
        cuda(cudaGetDevice(&device), "there is no GPU to run on");
        runtime.reset(checked(createInferRuntime(Log::instance()), "cannot start TensorRT"));
        ICudaEngine* loaded = runtime->deserializeCudaEngine(plan.data(), plan.size());
        engine.reset(checked(loaded, "cannot load the engine"));
    }

    std::vector<const char*> names(TensorIOMode mode) const {
        std::vector<const char*> names;
        for (int32_t i = 0; i < engine->getNbIOTensors(); ++i) {
            const char* name = engine->getIOTensorName(i);
            if (engine->getTensorIOMode(name) == mode) names.push_back(name);
        }
        return names;
    }

    DataType type(const char* name) const { return engine->getTensorDataType(name); }

    std::vector<int64_t> shape(const char* name) const {
        Dims shape = engine->getTensorShape(name);
        return {shape.d, shape.d + checked(shape.nbDims + 1, "the engine lacks a tensor") - 1};
    }

    size_t bytes(const char* name) const {
        size_t bytes = size_of(type(name));
        for (int64_t size : shape(name)) bytes *= size;
        return bytes;
    }

private:
    friend class Context;
    int device = 0;
    std::unique_ptr<IRuntime> runtime;
    std::unique_ptr<ICudaEngine> engine;
};

// What one run has to itself, and the next one reuses. The engine must outlive it.
class Context {
public:
    explicit Context(const Engine& engine) : engine(engine) {
        select_device();
        context.reset(
            checked(engine.engine->createExecutionContext(), "cannot prepare the engine"));
    }

    // Queues the engine on `stream`, with a copy for each tensor that is in main memory, and waits.
    void run(const std::vector<Binding>& inputs, const std::vector<Binding>& outputs,
             cudaStream_t stream) {
        select_device();
        // Even after a failure, nothing may still be using the caller's memory.
        struct Wait {
            cudaStream_t stream;
            ~Wait() { cudaStreamSynchronize(stream); }
        } wait{stream};
        for (const Binding& input : inputs) {
            copy(input, bind(input), input.data, cudaMemcpyHostToDevice, stream);
        }
        for (const Binding& output : outputs) bind(output);
        checked(context->enqueueV3(stream), "cannot run the engine");
        for (const Binding& output : outputs) {
            copy(output, output.data, address(output), cudaMemcpyDeviceToHost, stream);
        }
        cuda(cudaStreamSynchronize(stream), "the engine failed");
    }

private:
    struct Free {
        void operator()(void* memory) const { cudaFree(memory); }
    };

    // The current device belongs to the thread, and a run may come on any.
    void select_device() { cuda(cudaSetDevice(engine.device), "cannot select the GPU"); }

    // Where the GPU finds a tensor.
    void* address(const Binding& tensor) {
        if (tensor.is_on_gpu) return tensor.data;
        auto& buffer = buffers[tensor.name];
        if (!buffer) {
            void* memory = nullptr;
            cuda(cudaMalloc(&memory, engine.bytes(tensor.name)), "cannot allocate GPU memory");
            buffer.reset(memory);
        }
        return buffer.get();
    }

    void* bind(const Binding& tensor) {
        void* memory = address(tensor);
        checked(context->setTensorAddress(tensor.name, memory), "cannot bind a tensor");
        return memory;
    }

    void copy(const Binding& tensor, void* to, const void* from, cudaMemcpyKind kind,
              cudaStream_t stream) {
        if (tensor.is_on_gpu) return;
        cuda(cudaMemcpyAsync(to, from, engine.bytes(tensor.name), kind, stream),
             "cannot copy a tensor");
    }

    const Engine& engine;
    std::map<std::string, std::unique_ptr<void, Free>> buffers;
    std::unique_ptr<IExecutionContext> context;
};
