// Tensors, and a network: a list of oneDNN primitives with their arguments.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "files.hpp"
#include "thread_pool.hpp"

using Dims = dnnl::memory::dims;
using Arguments = std::unordered_map<int, dnnl::memory>;

// A float32 tensor's shape and its arrangement in memory. oneDNN sees a scalar as one element.
struct Format {
    Dims shape;
    dnnl::memory::desc desc;
};

inline Format strided(const Dims& shape, const Dims& strides) {
    constexpr auto f32 = dnnl::memory::data_type::f32;
    if (shape.empty()) return {shape, {Dims{1}, f32, Dims{1}}};
    return {shape, {shape, f32, strides}};
}

inline Format plain(const Dims& shape) {
    Dims strides(shape.size(), 1);
    for (size_t axis = shape.size(); axis > 1; --axis) {
        strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
    }
    return strided(shape, strides);
}

// [N, C, ...] stored as [N, ..., C].
inline Format channels_last(const Dims& shape) {
    Dims strides(shape.size(), 1);
    int64_t stride = shape[1];
    for (size_t axis = shape.size() - 1; axis > 1; --axis) {
        strides[axis] = stride;
        stride *= shape[axis];
    }
    strides[0] = stride;
    return strided(shape, strides);
}

struct Tensor {
    Dims shape;
    dnnl::memory memory;
    // The memory object that owns the elements.
    dnnl::memory owner;
    // Whether the elements are known while the network is built.
    bool constant;

    dnnl::memory::desc desc() const { return memory.get_desc(); }
};

// The same memory in another format, from the element `offset` on.
inline Tensor view(const Tensor& x, const Format& format, size_t offset = 0) {
    float* first = static_cast<float*>(x.memory.get_data_handle()) + offset;
    return {format.shape, {format.desc, x.memory.get_engine(), first}, x.owner, x.constant};
}

// Runs one set of inputs at a time.
class Network {
public:
    const dnnl::engine engine{dnnl::engine::kind::cpu, 0};

    explicit Network(const std::string& weights_path) : weights(weights_path) {}

    Tensor input(const std::string& name, const Format& format) {
        Tensor x = allocate(plain(format.shape));
        inputs.emplace(name, x);
        return x.desc() == format.desc ? x : copy(x, format);
    }

    Tensor weight(const std::string& key, const Format& format) {
        Tensor x = allocate(format);
        x.constant = true;
        fill(x, weights.read(key, format.desc.get_size()));
        return x;
    }

    void output(const std::string& name, const Tensor& x) {
        Format format = plain(x.shape);
        outputs.emplace(name, x.desc() == format.desc ? x : copy(x, format));
    }

    // Appends a primitive, and gives its result.
    Tensor append(const dnnl::primitive& primitive, const std::map<int, Tensor>& operands,
                  const Format& result) {
        Tensor y = allocate(result);
        Arguments arguments{{DNNL_ARG_DST, y.memory}};
        for (const auto& [number, operand] : operands) {
            arguments.emplace(number, operand.memory);
            in_use.push_back(operand.owner);
        }
        steps.emplace_back(primitive, arguments);
        return y;
    }

    // A copy in another format. That of a constant is made once, now.
    Tensor copy(const Tensor& x, const Format& format) {
        dnnl::reorder reorder(dnnl::reorder::primitive_desc(engine, x.desc(), engine, format.desc));
        if (!x.constant) return append(reorder, {{DNNL_ARG_SRC, x}}, format);
        Tensor y = allocate(format);
        y.constant = true;
        reorder.execute(stream, {{DNNL_ARG_SRC, x.memory}, {DNNL_ARG_DST, y.memory}});
        stream.wait();
        return y;
    }

    Arrays run(const Arrays& given) {
        for (const auto& [name, x] : inputs) fill(x, find_input(given, name, "f4", x.shape).bytes);
        for (const auto& [primitive, arguments] : steps) primitive.execute(stream, arguments);
        stream.wait();
        Arrays results;
        for (const auto& [name, y] : outputs) {
            const char* first = static_cast<const char*>(y.memory.get_data_handle());
            results[name] = {"f4", y.shape, std::string(first, y.desc().get_size())};
        }
        return results;
    }

private:
    Tensor allocate(const Format& format) const {
        dnnl::memory memory(format.desc, engine);
        return {format.shape, memory, memory, false};
    }

    static void fill(const Tensor& x, const std::string& bytes) {
        std::memcpy(x.memory.get_data_handle(), bytes.data(), bytes.size());
    }

    WeightsFile weights;
    ThreadPool pool;
    dnnl::stream stream = pool.stream(engine);
    std::map<std::string, Tensor> inputs, outputs;
    std::vector<std::pair<dnnl::primitive, Arguments>> steps;
    std::vector<dnnl::memory> in_use;
};
