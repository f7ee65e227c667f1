// One function for each kind of primitive. Each appends the primitive to a network, and gives its
// result in the format `y`.
#pragma once

#include <optional>

#include "network.hpp"

using dnnl::algorithm;
using Tensors = std::vector<Tensor>;

constexpr auto INFERENCE = dnnl::prop_kind::forward_inference;

// How a window slides. By default it takes unit steps, has no gaps and meets no padding.
struct Window {
    Dims strides, dilations, before, after;

    explicit Window(size_t axes) : strides(axes, 1), dilations(axes), before(axes), after(axes) {}

    Window& stride(const Dims& steps) {
        strides = steps;
        return *this;
    }

    Window& gaps(const Dims& between_taps) {
        dilations = between_taps;
        return *this;
    }

    Window& pad(const Dims& starts, const Dims& ends) {
        before = starts;
        after = ends;
        return *this;
    }
};

// Work that a primitive does on each element of its result before storing it.
struct PostOp {
    algorithm kind;
    float alpha, beta;
    std::optional<Tensor> operand;
};

// Post-ops in order. A list of such chains is the chain of them all.
struct PostOps : std::vector<PostOp> {
    PostOps() = default;
    explicit PostOps(const PostOp& only) { push_back(only); }
    PostOps(std::initializer_list<PostOps> chains) {
        for (const PostOps& chain : chains) insert(end(), chain.begin(), chain.end());
    }
};

inline PostOps then(algorithm function, float alpha = 0, float beta = 0) {
    return PostOps(PostOp{function, alpha, beta, std::nullopt});
}

inline PostOps then(algorithm operation, const Tensor& operand) {
    return PostOps(PostOp{operation, 0, 0, operand});
}

// The operands of a primitive by oneDNN's numbers, and its attributes.
struct Call {
    std::map<int, Tensor> operands;
    dnnl::primitive_attr attributes;

    Call(const Tensors& x, const std::vector<int>& numbers, const PostOps& post_ops = {}) {
        for (size_t i = 0; i < x.size(); ++i) operands.emplace(numbers.at(i), x[i]);
        dnnl::post_ops list;
        for (const PostOp& op : post_ops) {
            if (op.operand) {
                int number = DNNL_ARG_ATTR_MULTIPLE_POST_OP(list.len()) | DNNL_ARG_SRC_1;
                operands.emplace(number, *op.operand);
                list.append_binary(op.kind, op.operand->desc());
            } else {
                list.append_eltwise(op.kind, op.alpha, op.beta);
            }
        }
        attributes.set_post_ops(list);
    }
};

// Appends a primitive of the class `P`, whose descriptor takes these parameters.
template <class P, class... Parameters>
Tensor append(Network& net, const Format& y, Call call, const Parameters&... parameters) {
    typename P::primitive_desc chosen(net.engine, parameters..., call.attributes);
    auto weights = call.operands.find(DNNL_ARG_WEIGHTS);
    if (weights != call.operands.end() && weights->second.desc() != chosen.weights_desc()) {
        Format packed{"f4", weights->second.shape, {}, chosen.weights_desc()};
        weights->second = net.copy(weights->second, packed);
    }
    return net.append(P(chosen), call.operands, y);
}

inline const std::vector<int> WEIGHTED{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS};
inline const std::vector<int> NORMALIZED{DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT,
                                         DNNL_ARG_MEAN, DNNL_ARG_VARIANCE};

// Leaves the format of the weights to oneDNN.
inline dnnl::memory::desc any_weights(const Tensors& x) {
    return {x[1].shape, dnnl::memory::data_type::f32, dnnl::memory::format_tag::any};
}

inline dnnl::memory::desc optional_bias(const Tensors& x) {
    return x.size() > 2 ? x[2].desc() : dnnl::memory::desc();
}

inline dnnl::normalization_flags scale_and_shift(const Tensors& x) {
    using flags = dnnl::normalization_flags;
    return flags::use_scale | (x.size() > 2 ? flags::use_shift : flags::none);
}

inline Tensor reorder(Network& net, const Format& y, const Tensors& x) { return net.copy(x[0], y); }

// `x` is the data, the weights and an optional bias, here and in the next three functions.
inline Tensor convolution(Network& net, const Format& y, const Tensors& x, const Window& window,
                          const PostOps& post_ops = {}) {
    return append<dnnl::convolution_forward>(
        net, y, {x, WEIGHTED, post_ops}, INFERENCE, algorithm::convolution_direct, x[0].desc(),
        any_weights(x), optional_bias(x), y.desc, window.strides, window.dilations, window.before,
        window.after);
}

inline Tensor deconvolution(Network& net, const Format& y, const Tensors& x, const Window& window,
                            const PostOps& post_ops = {}) {
    return append<dnnl::deconvolution_forward>(
        net, y, {x, WEIGHTED, post_ops}, INFERENCE, algorithm::deconvolution_direct, x[0].desc(),
        any_weights(x), optional_bias(x), y.desc, window.strides, window.dilations, window.before,
        window.after);
}

inline Tensor linear(Network& net, const Format& y, const Tensors& x, const PostOps& post_ops = {}) {
    return append<dnnl::matmul>(net, y, {x, WEIGHTED, post_ops}, x[0].desc(), any_weights(x),
                                optional_bias(x), y.desc);
}

inline Tensor matmul(Network& net, const Format& y, const Tensors& x, const PostOps& post_ops = {}) {
    return append<dnnl::matmul>(net, y, {x, WEIGHTED, post_ops}, x[0].desc(), x[1].desc(),
                                optional_bias(x), y.desc);
}

inline Tensor pooling(Network& net, const Format& y, const Tensors& x, algorithm kind,
                      const Dims& kernel, const Window& window) {
    return append<dnnl::pooling_forward>(net, y, {x, {DNNL_ARG_SRC}}, INFERENCE, kind, x[0].desc(),
                                         y.desc, window.strides, kernel, window.dilations,
                                         window.before, window.after);
}

inline Tensor eltwise(Network& net, const Format& y, const Tensors& x, algorithm function,
                      float alpha = 0, float beta = 0) {
    return append<dnnl::eltwise_forward>(net, y, {x, {DNNL_ARG_SRC}}, INFERENCE, function,
                                         x[0].desc(), y.desc, alpha, beta);
}

inline Tensor binary(Network& net, const Format& y, const Tensors& x, algorithm operation,
                     const PostOps& post_ops = {}) {
    return append<dnnl::binary>(net, y, {x, {DNNL_ARG_SRC_0, DNNL_ARG_SRC_1}, post_ops}, operation,
                                x[0].desc(), x[1].desc(), y.desc);
}

// Applies only the post-ops. oneDNN's eltwise primitive is slow with them, so `max(x, x)` carries them.
inline Tensor elementwise(Network& net, const Format& y, const Tensors& x, const PostOps& post_ops) {
    return binary(net, y, {x[0], x[0]}, algorithm::binary_max, post_ops);
}

// Works on each row of a matrix.
inline Tensor softmax(Network& net, const Format& y, const Tensors& x, algorithm kind,
                      const PostOps& post_ops = {}) {
    return append<dnnl::softmax_forward>(net, y, {x, {DNNL_ARG_SRC}, post_ops}, INFERENCE, kind,
                                         x[0].desc(), y.desc, 1);
}

// Reduces the axes that have size 1 in `y`.
inline Tensor reduction(Network& net, const Format& y, const Tensors& x, algorithm kind,
                        const PostOps& post_ops = {}) {
    // oneDNN refuses to reduce nothing, as happens when a free size is 1.
    if (x[0].shape == y.shape) return elementwise(net, y, x, post_ops);
    return append<dnnl::reduction>(net, y, {x, {DNNL_ARG_SRC}, post_ops}, kind, x[0].desc(), y.desc,
                                   0.0f, 0.0f);
}

// Puts matrices side by side.
inline Tensor concat(Network& net, const Format& y, const Tensors& x) {
    if (y.type != "f4") {
        return net.loop(y, [=](const Tensor& result) {
            int64_t column = 0;
            for (const Tensor& part : x) {
                copy_elements(part, view(result, strided(y.type, part.shape, y.strides), column));
                column += part.shape[1];
            }
        });
    }
    std::vector<int> numbers;
    std::vector<dnnl::memory::desc> parts;
    for (const Tensor& part : x) {
        numbers.push_back(DNNL_ARG_MULTIPLE_SRC + int(parts.size()));
        parts.push_back(part.desc());
    }
    dnnl::concat primitive(dnnl::concat::primitive_desc(net.engine, y.desc, 1, parts));
    return net.append(primitive, Call(x, numbers).operands, y);
}

// `x` is the data, the scale, the shift, the mean and the variance.
inline Tensor batch_normalization(Network& net, const Format& y, const Tensors& x, float epsilon) {
    auto flags = scale_and_shift(x) | dnnl::normalization_flags::use_global_stats;
    return append<dnnl::batch_normalization_forward>(net, y, {x, NORMALIZED}, INFERENCE,
                                                     x[0].desc(), y.desc, epsilon, flags);
}

// `x` is the data, the scale and an optional shift, here and in the next two functions.
inline Tensor group_normalization(Network& net, const Format& y, const Tensors& x, int64_t groups,
                                  float epsilon) {
    return append<dnnl::group_normalization_forward>(net, y, {x, NORMALIZED}, INFERENCE, x[0].desc(),
                                                     y.desc, groups, epsilon, scale_and_shift(x));
}

inline Tensor layer_normalization(Network& net, const Format& y, const Tensors& x, float epsilon) {
    return append<dnnl::layer_normalization_forward>(net, y, {x, NORMALIZED}, INFERENCE, x[0].desc(),
                                                     y.desc, epsilon, scale_and_shift(x));
}

inline Tensor rms_normalization(Network& net, const Format& y, const Tensors& x, float epsilon) {
    auto flags = scale_and_shift(x) | dnnl::normalization_flags::rms_norm;
    return append<dnnl::layer_normalization_forward>(net, y, {x, NORMALIZED}, INFERENCE, x[0].desc(),
                                                     y.desc, epsilon, flags);
}
