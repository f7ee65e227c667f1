// Plain loops for the operators that oneDNN has no primitive for. As in `operations.hpp`, each
// function appends one to a network, and gives its result in the format `y`, which is plain.
#pragma once

#include <cmath>
#include <utility>

#include "operations.hpp"

template <class Y, class... X, class Function, size_t... I>
void apply_each(const Tensor& y, const Tensors& x, Function function, std::index_sequence<I...>) {
    Y* result = y.data<Y>();
    std::tuple<const X*...> operands{x[I].data<X>()...};
    for_each_element(y.shape, {broadcast_strides(x[I], y.shape.size())...}, [&](const Dims& at) {
        *result++ = static_cast<Y>(function(std::get<I>(operands)[at[I]]...));
    });
}

// Applies a function to operands that broadcast. Their elements are `X`, and the result's are `Y`.
template <class Y, class... X, class Function>
Tensor each(Network& net, const Format& y, const Tensors& x, Function function) {
    return net.loop(y, [=](const Tensor& result) {
        apply_each<Y, X...>(result, x, function, std::index_sequence_for<X...>());
    });
}

inline Tensor size_vector(Network& net, const Format& y, const Dims& sizes) {
    return net.loop(y, [=](const Tensor& result) {
        std::copy(sizes.begin(), sizes.end(), result.data<int64_t>());
    });
}

// One of the indices into an axis of this size, counted from its start.
inline int64_t index_at(const Tensor& indices, int64_t place, int64_t size) {
    int64_t index = indices.type == "i8" ? indices.data<int64_t>()[place]
                                         : indices.data<int32_t>()[place];
    if (index < -size || index >= size) {
        throw std::runtime_error("the index " + std::to_string(index) + " is outside an axis of " +
                                 std::to_string(size));
    }
    return index < 0 ? index + size : index;
}

// `x` is the data and the indices, here and in the next function.
inline Tensor gather(Network& net, const Format& y, const Tensors& x, size_t axis) {
    return net.loop(y, [=](const Tensor& result) {
        int64_t size = x[0].shape[axis], count = elements(x[1].shape);
        int64_t slice = elements(x[0].shape, axis + 1) * x[0].element_bytes();
        char* to = result.data<char>();
        for (int64_t outer = 0; outer < elements(x[0].shape, 0, axis); ++outer) {
            for (int64_t place = 0; place < count; ++place, to += slice) {
                int64_t index = outer * size + index_at(x[1], place, size);
                std::memcpy(to, x[0].data<char>() + index * slice, slice);
            }
        }
    });
}

inline Tensor gather_nd(Network& net, const Format& y, const Tensors& x) {
    return net.loop(y, [=](const Tensor& result) {
        int64_t depth = x[1].shape.back();
        int64_t slice = elements(x[0].shape, depth) * x[0].element_bytes();
        for (int64_t tuple = 0; tuple < elements(x[1].shape) / depth; ++tuple) {
            int64_t index = 0;
            for (int64_t axis = 0; axis < depth; ++axis) {
                int64_t size = x[0].shape[axis];
                index = index * size + index_at(x[1], tuple * depth + axis, size);
            }
            std::memcpy(result.data<char>() + tuple * slice, x[0].data<char>() + index * slice, slice);
        }
    });
}

template <class T>
Tensor cumulative_sum(Network& net, const Format& y, const Tensors& x, size_t axis, bool exclusive,
                      bool reverse) {
    return net.loop(y, [=](const Tensor& result) {
        int64_t size = y.shape[axis], inner = elements(y.shape, axis + 1);
        for (int64_t line = 0; line < elements(y.shape) / size; ++line) {
            std::conditional_t<std::is_floating_point_v<T>, double, T> sum = 0;
            for (int64_t step = 0; step < size; ++step) {
                int64_t position = reverse ? size - 1 - step : step;
                int64_t place = (line / inner * size + position) * inner + line % inner;
                auto before = std::exchange(sum, sum + x[0].data<T>()[place]);
                result.data<T>()[place] = exclusive ? before : sum;
            }
        }
    });
}
