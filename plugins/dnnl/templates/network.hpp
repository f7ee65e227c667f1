// A network: a list of oneDNN primitives with their arguments, and of plain loops between them.
#pragma once

#include <unordered_map>

#include "tensor.hpp"
#include "thread_pool.hpp"

using Arguments = std::unordered_map<int, dnnl::memory>;
using Shapes = std::map<std::string, Dims>;

// Refuses sizes that the model's code does not hold for.
inline void require_sizes(bool condition, const std::string& text) {
    require(condition, "the inputs' sizes do not meet `" + text + "`");
}

// Is built for one shape of each input, and runs one set of inputs at a time.
class Network {
public:
    const dnnl::engine engine{dnnl::engine::kind::cpu, 0};

    // Only the inputs that have a free size need to be among the `shapes`.
    explicit Network(const std::string& weights_path, const Shapes& shapes = {})
        : weights(weights_path), shapes(shapes) {}

    // A free size.
    int64_t size(const std::string& input, size_t axis) const {
        auto found = shapes.find(input);
        require(found != shapes.end(), "the input `" + input + "` is missing");
        require(axis < found->second.size(), "the input `" + input + "` has too few axes");
        return found->second[axis];
    }

    Tensor input(const std::string& name, const Format& format) {
        Tensor x = allocate(strided(format.type, format.shape, plain_strides(format.shape)));
        inputs.emplace(name, x);
        return x.desc() == format.desc ? x : copy(x, format);
    }

    Tensor weight(const std::string& key, const Format& format) {
        return constant(format, weights.read(key, format.desc.get_size()));
    }

    // A size as a vector of one float.
    Tensor number(float value) {
        return constant(plain({1}), {reinterpret_cast<const char*>(&value), sizeof(value)});
    }

    void output(const std::string& name, const Tensor& x) {
        Format format = strided(x.type, x.shape, plain_strides(x.shape));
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
        steps.push_back([this, primitive, arguments] { primitive.execute(stream, arguments); });
        return y;
    }

    // Appends a function that fills a new tensor, and gives that.
    Tensor loop(const Format& result, const std::function<void(const Tensor&)>& compute) {
        Tensor y = allocate(result);
        steps.push_back([this, compute, y] {
            stream.wait();
            compute(y);
        });
        return y;
    }

    // A copy in another format. That of a constant of floats is made once, now.
    Tensor copy(const Tensor& x, const Format& format) {
        if (x.type != "f4") return loop(format, [x](const Tensor& y) { copy_elements(x, y); });
        dnnl::reorder reorder(dnnl::reorder::primitive_desc(engine, x.desc(), engine, format.desc));
        if (!x.constant) return append(reorder, {{DNNL_ARG_SRC, x}}, format);
        Tensor y = allocate(format);
        y.constant = true;
        reorder.execute(stream, {{DNNL_ARG_SRC, x.memory}, {DNNL_ARG_DST, y.memory}});
        stream.wait();
        return y;
    }

    Arrays run(const Arrays& given) {
        for (const auto& [name, x] : inputs) fill(x, find_input(given, name, x.type, x.shape).bytes);
        for (const auto& step : steps) step();
        stream.wait();
        Arrays results;
        for (const auto& [name, y] : outputs) {
            results[name] = {y.type, y.shape, std::string(y.data<char>(), y.desc().get_size())};
        }
        return results;
    }

private:
    Tensor allocate(const Format& format) const {
        // Many of oneDNN's kernels compute byte offsets in 32 bits.
        require(format.desc.get_size() <= INT32_MAX,
                "a tensor of " + shape_text(format.shape) + " takes 2 GiB or more");
        dnnl::memory memory(format.desc, engine);
        return {format.type, format.shape, format.strides, memory, memory, false};
    }

    Tensor constant(const Format& format, const std::string& bytes) const {
        Tensor x = allocate(format);
        x.constant = true;
        fill(x, bytes);
        return x;
    }

    static void fill(const Tensor& x, const std::string& bytes) {
        std::memcpy(x.data<char>(), bytes.data(), bytes.size());
    }

    WeightsFile weights;
    Shapes shapes;
    ThreadPool pool;
    dnnl::stream stream = pool.stream(engine);
    std::map<std::string, Tensor> inputs, outputs;
    std::vector<std::function<void()>> steps;
    std::vector<dnnl::memory> in_use;
};
