// Loads a serialised engine on the current GPU, and runs it.
#pragma once

#include <map>
#include <string_view>

#include "network.hpp"

// The memory of one input or output for one run.
struct Binding {
    const char* name;
    void* data;
    bool is_on_gpu;
    Dims shape;
};

class Engine {
public:
    // `kernels` is what `compiled_kernels` gave in an earlier process, or nothing.
    explicit Engine(std::string_view plan, [[maybe_unused]] std::string_view kernels = {})
        : device(current_gpu()) {
        runtime.reset(checked(createInferRuntime(Log::instance()), "cannot start TensorRT"));
        ICudaEngine* loaded = runtime->deserializeCudaEngine(plan.data(), plan.size());
        engine.reset(checked(loaded, "cannot load the engine"));
#ifdef TRT_MAJOR_RTX
        config.reset(checked(engine->createRuntimeConfig(), "cannot configure the engine"));
        cache.reset(checked(config->createRuntimeCache(), "cannot make a cache of kernels"));
        // Kernels for another GPU or driver are refused, and are then compiled again.
        if (!kernels.empty() && !cache->deserialize(kernels.data(), kernels.size())) {
            Log::instance().take();
        }
        checked(config->setRuntimeCache(*cache), "cannot use the cache of kernels");
#endif
    }

    // TensorRT-RTX's runtime cache: what it has compiled for this engine's contexts so far.
    std::string compiled_kernels() const {
#ifdef TRT_MAJOR_RTX
        std::unique_ptr<IHostMemory> bytes(cache->serialize());
        if (bytes) return {static_cast<const char*>(bytes->data()), bytes->size()};
#endif
        return {};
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

    // A free size is -1.
    Dims shape(const char* name) const {
        Dims shape = engine->getTensorShape(name);
        checked(shape.nbDims >= 0, "the engine lacks a tensor");
        return shape;
    }

    size_t bytes(const char* name, const Dims& shape) const {
        size_t bytes = size_of(type(name));
        for (int32_t i = 0; i < shape.nbDims; ++i) bytes *= shape.d[i];
        return bytes;
    }

    const int device;

private:
    friend class Context;

    IExecutionContext* new_context() const {
#ifdef TRT_MAJOR_RTX
        return engine->createExecutionContext(config.get());
#else
        return engine->createExecutionContext();
#endif
    }

    std::unique_ptr<IRuntime> runtime;
    std::unique_ptr<ICudaEngine> engine;
#ifdef TRT_MAJOR_RTX
    std::unique_ptr<IRuntimeCache> cache;
    std::unique_ptr<IRuntimeConfig> config;
#endif
};

// What one run has to itself, and the next one reuses at any size. The engine must outlive it.
class Context {
public:
    // This allocates the engine's working memory, and TensorRT-RTX compiles its kernels.
    explicit Context(const Engine& engine) : engine(engine) {
        OnGpu on(engine.device);
        context.reset(checked(engine.new_context(), "cannot prepare the engine"));
    }

    void set_shapes(const std::vector<Binding>& inputs) {
        for (const Binding& input : inputs) {
            checked(context->setInputShape(input.name, input.shape),
                    std::string("the engine does not take this shape for ") + input.name);
        }
    }

    // The shape of an output, once those of the inputs have been set.
    Dims shape(const char* name) const {
        Dims shape = context->getTensorShape(name);
        bool is_known = shape.nbDims >= 0 && std::all_of(shape.d, shape.d + shape.nbDims,
                                                         [](int64_t size) { return size >= 0; });
        checked(is_known, std::string("TensorRT does not find the shape of ") + name);
        return shape;
    }

    // Queues the engine on `stream`, with a copy for each tensor that it cannot use where it lies,
    // and waits.
    void run(const std::vector<Binding>& inputs, const std::vector<Binding>& outputs,
             cudaStream_t stream) {
        OnGpu on(engine.device);
        set_shapes(inputs);
        for (const Binding& output : outputs) check_shape(output);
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
    // What `setTensorAddress` asks of an address.
    static constexpr uintptr_t ALIGNMENT = 256;

    struct Free {
        void operator()(void* memory) const { cudaFree(memory); }
    };

    struct Buffer {
        std::unique_ptr<void, Free> memory;
        size_t bytes = 0;
    };

    // The engine would otherwise write past the output's memory.
    void check_shape(const Binding& output) const {
        Dims found = shape(output.name);
        const Dims& given = output.shape;
        checked(std::equal(found.d, found.d + found.nbDims, given.d, given.d + given.nbDims),
                std::string("TensorRT finds another shape for ") + output.name);
    }

    // Where the GPU finds a tensor.
    void* address(const Binding& tensor) {
        bool is_aligned = reinterpret_cast<uintptr_t>(tensor.data) % ALIGNMENT == 0;
        if (tensor.is_on_gpu && is_aligned) return tensor.data;
        Buffer& buffer = buffers[tensor.name];
        if (size_t bytes = engine.bytes(tensor.name, tensor.shape); bytes > buffer.bytes) {
            buffer = {};
            void* memory = nullptr;
            cuda(cudaMalloc(&memory, bytes), "cannot allocate GPU memory");
            buffer.memory.reset(memory);
            buffer.bytes = bytes;
        }
        return buffer.memory.get();
    }

    void* bind(const Binding& tensor) {
        void* memory = address(tensor);
        checked(context->setTensorAddress(tensor.name, memory), "cannot bind a tensor");
        return memory;
    }

    void copy(const Binding& tensor, void* to, const void* from, cudaMemcpyKind across,
              cudaStream_t stream) {
        if (to == from) return;
        cudaMemcpyKind kind = tensor.is_on_gpu ? cudaMemcpyDeviceToDevice : across;
        cuda(cudaMemcpyAsync(to, from, engine.bytes(tensor.name, tensor.shape), kind, stream),
             "cannot copy a tensor");
    }

    const Engine& engine;
    std::map<std::string, Buffer> buffers;
    std::unique_ptr<IExecutionContext> context;
};
