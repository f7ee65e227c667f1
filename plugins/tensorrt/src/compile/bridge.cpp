// A C interface to the classes that emitted projects use. The plugin compiles it against the
// headers that are installed, because TensorRT has only a C++ interface and its editions differ.
//
// A function that can fail returns a message, which lasts until its thread's next call, or null.

#include <cstring>
#include <tuple>

#include "engine.hpp"
#include "layers.hpp"

namespace {

// Reads a call's arguments from the words that `encode.rs` wrote, by the parameters' types.
class Arguments {
public:
    Arguments(const int64_t* words, const std::vector<Tensor>& tensors)
        : words(words), tensors(tensors) {}

    template <typename T>
    T next() {
        T value{};
        read(value);
        return value;
    }

    const int64_t* words;

private:
    // Integers, flags and enumerations.
    template <typename T>
    void read(T& value) {
        value = static_cast<T>(*words++);
    }

    void read(float& value) {
        uint32_t bits = next<uint32_t>();
        std::memcpy(&value, &bits, sizeof value);
    }

    void read(Tensor& tensor) {
        int64_t index = next<int64_t>();
        tensor = index < 0 ? nullptr : tensors.at(index);
    }

    void read(std::vector<Tensor>& list) {
        list.resize(next<size_t>());
        for (Tensor& tensor : list) read(tensor);
    }

    void read(Shape& shape) {
        read(shape.nbDims);
        for (int32_t i = 0; i < shape.nbDims; ++i) read(shape.d[i]);
    }

    void read(Sizes& sizes) {
        if (*words != COMPUTED) return read(sizes.fixed);
        ++words;
        sizes = next<Tensor>();
    }

    void read(Window& window) {
        window = {next<Shape>(), next<Shape>(), next<Shape>(), next<Shape>()};
    }

    void read(Filter& filter) {
        auto& [mode, coordinates, single_pixel, rounding, coefficient, exclude] = filter;
        read(mode), read(coordinates), read(single_pixel), read(rounding), read(coefficient),
            read(exclude);
    }

    void read(std::string& text) {
        text.resize(next<size_t>());
        for (char& byte : text) read(byte);
    }

    void read(Weights& weights) {
        ++words;
        weights = {next<DataType>(), reinterpret_cast<const void*>(next<intptr_t>()),
                   next<int64_t>()};
    }

    void read(Parameter& parameter) {
        parameter = *words == WEIGHTS ? Parameter(next<Weights>()) : Parameter(next<Tensor>());
    }

    // The word before weights, which is no tensor's index.
    static constexpr int64_t WEIGHTS = -2;
    // The word before a tensor of sizes, which is no list's length.
    static constexpr int64_t COMPUTED = -3;
    const std::vector<Tensor>& tensors;
};

struct Builder {
    Layers layers;
    std::vector<Tensor> tensors;

    template <typename Result, typename Class, typename... Parameters>
    void call(Result (Class::*function)(Parameters...), Arguments& arguments) {
        // Braces, because they evaluate in order.
        std::tuple<Class&, std::decay_t<Parameters>...> values{
            layers, arguments.next<std::decay_t<Parameters>>()...};
        if constexpr (std::is_void_v<Result>) {
            std::apply(function, values);
        } else if constexpr (std::is_pointer_v<Result>) {
            tensors.push_back(std::apply(function, values));
        } else {
            for (Tensor tensor : std::apply(function, values)) tensors.push_back(tensor);
        }
    }
};

#define CALL(name) \
    {#name, [](Builder& builder, Arguments& arguments) { builder.call(&Layers::name, arguments); }}

const std::map<std::string, void (*)(Builder&, Arguments&)> FUNCTIONS = {
    CALL(activation),      CALL(activation_with), CALL(attention),
    CALL(average_pool),    CALL(binary),          CALL(cast),
    CALL(concatenate),     CALL(constant),        CALL(convolution),
    CALL(cumulative_sum),  CALL(deconvolution),   CALL(gather),
    CALL(identity),        CALL(input),           CALL(integer),
    CALL(matmul),          CALL(max_pool),        CALL(node),
    CALL(normalize),       CALL(output),          CALL(pad),
    CALL(parametric_relu), CALL(range),           CALL(real),
    CALL(reduce),          CALL(reshape),         CALL(scatter),
    CALL(select),          CALL(slice),           CALL(softmax),
    CALL(top_k),           CALL(transpose),       CALL(unary),
    CALL(resize),          CALL(grid_sample),     CALL(quantize),
    CALL(dequantize),      CALL(axis_size),       CALL(name_axis),
    CALL(size_range),
};

template <typename Work>
const char* guard(Work work) noexcept {
    thread_local std::string message;
    try {
        work();
        return nullptr;
    } catch (const std::exception& error) {
        return (message = error.what()).c_str();
    }
}

template <typename Call>
const char* on_gpu(int device, const char* failure, Call call) noexcept {
    return guard([&] {
        OnGpu on(device);
        cuda(call(), failure);
    });
}

using Receive = void (*)(void* receiver, const void* bytes, size_t count);

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Gives a text that tells this library and a GPU from all others, if it supports that GPU.
const char* tenon_describe(int device, Receive receive, void* receiver) {
    return guard([&] {
        OnGpu on(device);
        require_support(compute_capability());
        cudaDeviceProp gpu{};
        cuda(cudaGetDeviceProperties(&gpu, device), "cannot ask about the GPU");
        std::string text = "TensorRT " + std::to_string(getInferLibVersion()) + " build " +
                           std::to_string(getInferLibBuildVersion()) + " on " + gpu.name + ", sm_" +
                           std::to_string(gpu.major) + std::to_string(gpu.minor);
        receive(receiver, text.data(), text.size());
    });
}

// Makes the calls, each a name and then its arguments, and gives the serialised engine.
const char* tenon_build(int device, const int64_t* words, size_t count, const BuildOptions* options,
                        Receive receive, void* receiver) {
    return guard([&] {
        Log::instance().take();
        OnGpu on(device);
        Builder builder;
        Arguments arguments(words, builder.tensors);
        while (arguments.words < words + count) {
            FUNCTIONS.at(arguments.next<std::string>())(builder, arguments);
        }
        auto plan = builder.layers.build(*options);
        receive(receiver, plan->data(), plan->size());
    });
}

const char* tenon_load(int device, const char* plan, size_t plan_size, const char* kernels,
                       size_t kernels_size, Engine** engine) {
    return guard([&] {
        Log::instance().take();
        OnGpu on(device);
        *engine = new Engine({plan, plan_size}, {kernels, kernels_size});
    });
}

const char* tenon_kernels(const Engine* engine, Receive receive, void* receiver) {
    return guard([&] {
        OnGpu on(engine->device);
        std::string kernels = engine->compiled_kernels();
        receive(receiver, kernels.data(), kernels.size());
    });
}

const char* tenon_prepare(const Engine* engine, Context** context) {
    return guard([&] { *context = new Context(*engine); });
}

// The inputs come first among the bindings.
const char* tenon_run(Context* context, const Binding* bindings, size_t inputs, size_t count,
                      cudaStream_t stream) {
    return guard([&] {
        // On the default stream, TensorRT would wait for the whole device.
        context->run({bindings, bindings + inputs}, {bindings + inputs, bindings + count},
                     stream ? stream : cudaStreamPerThread);
    });
}

const char* tenon_allocate(int device, size_t bytes, void** address) {
    return on_gpu(device, "cannot allocate GPU memory", [&] { return cudaMalloc(address, bytes); });
}

const char* tenon_free(int device, void* address) {
    return on_gpu(device, "cannot free GPU memory", [&] { return cudaFree(address); });
}

// Its work follows that of the default stream, on which DLPack's producers leave a tensor.
const char* tenon_create_stream(int device, cudaStream_t* stream) {
    return on_gpu(device, "cannot make a stream", [&] { return cudaStreamCreate(stream); });
}

const char* tenon_release_stream(int device, cudaStream_t stream) {
    return on_gpu(device, "cannot destroy a stream", [&] { return cudaStreamDestroy(stream); });
}

const char* tenon_copy(int device, void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                       cudaStream_t stream) {
    return on_gpu(device, "cannot copy a tensor",
                  [&] { return cudaMemcpyAsync(to, from, bytes, kind, stream); });
}

const char* tenon_wait(int device, cudaStream_t stream) {
    return on_gpu(device, "queued work failed", [&] { return cudaStreamSynchronize(stream); });
}

void tenon_free_engine(Engine* engine) {
    guard([&] {
        OnGpu on(engine->device);
        delete engine;
    });
}

void tenon_free_context(const Engine* engine, Context* context) {
    guard([&] {
        OnGpu on(engine->device);
        delete context;
    });
}
}
#pragma GCC visibility pop
