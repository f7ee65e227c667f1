// Tensors, their formats, and views of them.
#pragma once

#include <functional>
#include <numeric>
#include <oneapi/dnnl/dnnl.hpp>

#include "files.hpp"

using Dims = dnnl::memory::dims;

// The product of the sizes from the axis `first` up to `end`.
inline int64_t elements(const Dims& shape, size_t first = 0, size_t end = SIZE_MAX) {
    auto last = shape.begin() + std::min(end, shape.size());
    return std::accumulate(shape.begin() + first, last, int64_t(1), std::multiplies<>());
}

// Divides by a positive number, and rounds down.
inline int64_t floor_div(int64_t dividend, int64_t divisor) {
    return dividend / divisor - (dividend % divisor < 0);
}

// A tensor's type, its shape and its arrangement in memory. The type is NumPy's code for it.
struct Format {
    std::string type;
    Dims shape, strides;
    dnnl::memory::desc desc;
};

// Only float32 reaches a primitive, so oneDNN needs to know no more of another type than its size.
// It sees a scalar as one element.
inline Format strided(const std::string& type, const Dims& shape, const Dims& strides) {
    using code = dnnl::memory::data_type;
    auto stored = type[1] == '8' ? code::f64 : type[1] == '4' ? code::f32 : code::u8;
    if (shape.empty()) return {type, shape, strides, {Dims{1}, stored, Dims{1}}};
    return {type, shape, strides, {shape, stored, strides}};
}

template <class T = float>
Format strided(const Dims& shape, const Dims& strides) {
    char whole = std::is_same_v<T, bool> ? 'b' : std::is_signed_v<T> ? 'i' : 'u';
    return strided({std::is_floating_point_v<T> ? 'f' : whole, char('0' + sizeof(T))}, shape, strides);
}

inline Dims plain_strides(const Dims& shape) {
    Dims strides;
    for (size_t axis = 0; axis < shape.size(); ++axis) strides.push_back(elements(shape, axis + 1));
    return strides;
}

template <class T = float>
Format plain(const Dims& shape) {
    return strided<T>(shape, plain_strides(shape));
}

// [N, C, ...] stored as [N, ..., C].
template <class T = float>
Format channels_last(const Dims& shape) {
    Dims strides = plain_strides(shape);
    for (size_t axis = 2; axis < shape.size(); ++axis) strides[axis] *= shape[1];
    strides[1] = 1;
    return strided<T>(shape, strides);
}

struct Tensor {
    std::string type;
    Dims shape, strides;
    dnnl::memory memory;
    // The memory object that owns the elements.
    dnnl::memory owner;
    // Whether the elements are known while the network is built.
    bool constant;

    dnnl::memory::desc desc() const { return memory.get_desc(); }
    int64_t element_bytes() const { return type[1] - '0'; }

    template <class T>
    T* data() const {
        return static_cast<T*>(memory.get_data_handle());
    }
};

// The same memory in another format, from the element `offset` on.
inline Tensor view(const Tensor& x, const Format& format, int64_t offset = 0) {
    char* first = x.data<char>() + offset * x.element_bytes();
    dnnl::memory memory(format.desc, x.memory.get_engine(), first);
    return {x.type, format.shape, format.strides, memory, x.owner, x.constant};
}

// A tensor's strides as an operand that broadcasts to this rank.
inline Dims broadcast_strides(const Tensor& x, size_t rank) {
    Dims strides(rank - x.shape.size(), 0);
    for (size_t axis = 0; axis < x.shape.size(); ++axis) {
        strides.push_back(x.shape[axis] == 1 ? 0 : x.strides[axis]);
    }
    return strides;
}

// Visits the elements of a shape in row-major order, with the place of each under some strides.
inline void for_each_element(const Dims& shape, const std::vector<Dims>& strides,
                             const std::function<void(const Dims&)>& visit) {
    Dims index(shape.size()), places(strides.size());
    for (int64_t left = elements(shape); left > 0; --left) {
        visit(places);
        for (size_t axis = shape.size(); axis-- > 0;) {
            int64_t step = ++index[axis] < shape[axis] ? 1 : 1 - shape[axis];
            for (size_t i = 0; i < places.size(); ++i) places[i] += step * strides[i][axis];
            if (step == 1) break;
            index[axis] = 0;
        }
    }
}

// Copies between two tensors of one type and shape.
inline void copy_elements(const Tensor& from, const Tensor& to) {
    int64_t bytes = from.element_bytes();
    const char* source = from.data<char>();
    char* target = to.data<char>();
    for_each_element(from.shape, {from.strides, to.strides}, [&](const Dims& at) {
        std::memcpy(target + at[1] * bytes, source + at[0] * bytes, bytes);
    });
}
