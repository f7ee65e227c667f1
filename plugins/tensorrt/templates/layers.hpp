// One function for each kind of TensorRT layer. Operands of one layer have the same rank, and a
// null operand is one that is left out.
#pragma once

#include <array>

#include "network.hpp"

// How a window slides: one number in each list for each spatial axis.
struct Window {
    Shape size, strides, pads_before, pads_after;
};

// How a resize finds and weighs the neighbours of a place.
struct Filter {
    InterpolationMode mode;
    ResizeCoordinateTransformation coordinates;
    ResizeSelector single_pixel;
    ResizeRoundMode rounding;
    float cubic_coefficient;
    bool exclude_outside;
};

// A convolution's kernel or bias: weights, a tensor that the network computes, or nothing.
struct Parameter {
    Parameter(Weights weights) : weights(weights) {}
    Parameter(Tensor tensor = nullptr) : tensor(tensor) {}

    Weights weights{DataType::kFLOAT, nullptr, 0};
    Tensor tensor = nullptr;
};

class Layers : public Network {
public:
    Tensor unary(UnaryOperation operation, Tensor x) {
        return result(definition->addUnary(*x, operation));
    }

    Tensor binary(ElementWiseOperation operation, Tensor a, Tensor b) {
        return result(definition->addElementWise(*a, *b, operation));
    }

    Tensor select(Tensor condition, Tensor a, Tensor b) {
        return result(definition->addSelect(*condition, *a, *b));
    }

    Tensor activation(ActivationType type, Tensor x) {
        return result(definition->addActivation(*x, type));
    }

    Tensor activation_with(ActivationType type, Tensor x, float alpha, float beta) {
        auto* layer = named(definition->addActivation(*x, type));
        layer->setAlpha(alpha);
        layer->setBeta(beta);
        return layer->getOutput(0);
    }

    Tensor parametric_relu(Tensor x, Tensor slope) {
        return result(definition->addParametricReLU(*x, *slope));
    }

    Tensor identity(Tensor x) { return result(definition->addIdentity(*x)); }

    // The size of an axis in this run, as an int64 vector of one element.
    Tensor axis_size(Tensor x, int32_t axis) {
        Tensor shape = result(definition->addShape(*x));
        return gather(GatherMode::kDEFAULT, shape, integer(axis, DataType::kINT32, 1), 0);
    }

    Tensor reshape(Tensor x, Sizes shape) {
        auto* layer = named(definition->addShuffle(*x));
        shape.computed ? layer->setInput(1, *shape.computed)
                       : layer->setReshapeDimensions(shape.fixed);
        return layer->getOutput(0);
    }

    Tensor transpose(Tensor x, Shape order) {
        Permutation permutation{};
        std::copy_n(order.d, order.nbDims, permutation.order);
        auto* layer = named(definition->addShuffle(*x));
        layer->setFirstTranspose(permutation);
        return layer->getOutput(0);
    }

    Tensor concatenate(const std::vector<Tensor>& parts, int32_t axis) {
        auto* layer = named(definition->addConcatenation(parts.data(), parts.size()));
        layer->setAxis(axis);
        return layer->getOutput(0);
    }

    Tensor slice(Tensor x, Sizes starts, Sizes sizes, Shape steps) {
        return add_slice(x, starts, sizes, steps)->getOutput(0);
    }

    // A slice that reaches outside `x`.
    Tensor pad(SampleMode mode, Tensor x, Sizes starts, Sizes sizes, Tensor fill) {
        Shape steps = sizes.fixed;
        std::fill_n(steps.d, steps.nbDims, 1);
        auto* layer = add_slice(x, starts, sizes, steps);
        layer->setMode(mode);
        if (fill) layer->setInput(4, *fill);
        return layer->getOutput(0);
    }

    // The int32 numbers from zero up to the one size in `count`.
    Tensor range(Sizes count) {
        Tensor start = integer(0, DataType::kINT32, 0), step = integer(1, DataType::kINT32, 1);
        auto* layer =
            named(definition->addFill(count.fixed, FillOperation::kLINSPACE, DataType::kINT32));
        if (count.computed) layer->setInput(0, *count.computed);
        layer->setInput(1, *start);
        layer->setInput(2, *step);
        return layer->getOutput(0);
    }

    // With kND, `axis` is the number of batch axes.
    Tensor gather(GatherMode mode, Tensor x, Tensor indices, int32_t axis) {
        auto* layer = named(definition->addGatherV2(*x, *indices, mode));
        mode == GatherMode::kND ? layer->setNbElementWiseDims(axis) : layer->setGatherAxis(axis);
        return layer->getOutput(0);
    }

    Tensor scatter(ScatterMode mode, Tensor x, Tensor indices, Tensor updates, int32_t axis) {
        auto* layer = named(definition->addScatter(*x, *indices, *updates, mode));
        layer->setAxis(axis);
        return layer->getOutput(0);
    }

    Tensor reduce(ReduceOperation operation, Tensor x, Shape axes, bool keep_axes) {
        return result(definition->addReduce(*x, operation, mask(axes), keep_axes));
    }

#if TENSORRT_LAYERS >= 1008
    Tensor cumulative_sum(Tensor x, int32_t axis, bool exclusive, bool reverse) {
        Tensor along = integer(axis, DataType::kINT32, 0);
        return result(
            definition->addCumulative(*x, *along, CumulativeOperation::kSUM, exclusive, reverse));
    }
#else
    Tensor cumulative_sum(Tensor, int32_t, bool, bool) {
        throw std::runtime_error("CumSum and TopK need TensorRT 10.8 or later");
    }
#endif

    // The values and their indices.
    std::array<Tensor, 2> top_k(TopKOperation operation, Tensor x, int32_t k, int32_t axis) {
#if TENSORRT_LAYERS >= 1014
        auto* layer = named(definition->addTopK(*x, operation, k, mask({axis}), DataType::kINT64));
        return {layer->getOutput(0), layer->getOutput(1)};
#else
        auto* layer = named(definition->addTopK(*x, operation, k, mask({axis})));
        return {layer->getOutput(0), cast(layer->getOutput(1), DataType::kINT64)};
#endif
    }

    Tensor softmax(Tensor x, int32_t axis) {
        auto* layer = named(definition->addSoftMax(*x));
        layer->setAxes(mask({axis}));
        return layer->getOutput(0);
    }

    Tensor normalize(Tensor x, Tensor scale, Tensor bias, Shape axes, int64_t groups,
                     float epsilon) {
        auto finish = [&](INormalizationLayer* layer) {
            named(layer)->setNbGroups(groups);
            layer->setEpsilon(epsilon);
            return layer->getOutput(0);
        };
#if TENSORRT_LAYERS >= 1015
        return finish(definition->addNormalizationV2(*x, *scale, *bias, mask(axes)));
#else
        if (groups == 1) return finish(definition->addNormalization(*x, *scale, *bias, mask(axes)));
        // This layer scales and shifts each group, where the model does so to each channel.
        auto for_each_group = [&](float value) {
            Sizes zeros, shape;
            zeros.fixed.nbDims = shape.fixed.nbDims = x->getDimensions().nbDims;
            std::fill_n(shape.fixed.d, shape.fixed.nbDims, 1);
            shape.fixed.d[1] = groups;
            return slice(real(value, x->getType(), shape.fixed.nbDims), zeros, shape, zeros.fixed);
        };
        Tensor ones = for_each_group(1), zeros = for_each_group(0);
        Tensor y = finish(definition->addNormalization(*x, *ones, *zeros, mask(axes)));
        Tensor scaled = binary(ElementWiseOperation::kPROD, y, scale);
        return binary(ElementWiseOperation::kSUM, scaled, bias);
#endif
    }

    Tensor matmul(Tensor a, MatrixOperation a_is, Tensor b, MatrixOperation b_is) {
        return result(definition->addMatrixMultiply(*a, a_is, *b, b_is));
    }

    // softmax(query @ key^T + mask) @ value, in one kernel where the GPU has one.
    Tensor attention(Tensor query, Tensor key, Tensor value, Tensor mask) {
#if TENSORRT_LAYERS >= 1014
#if TENSORRT_LAYERS >= 1100
        auto* attention = named(definition->addAttentionV2(
            *query, *key, *value, AttentionNormalizationOp::kSOFTMAX, CausalMaskKind::kNONE));
#else
        auto* attention = named(definition->addAttention(
            *query, *key, *value, AttentionNormalizationOp::kSOFTMAX, false));
#endif
        checked(attention->setDecomposable(true), "cannot let attention be decomposed");
        if (mask) checked(attention->setMask(*mask), "cannot mask attention");
        return attention->getOutput(0);
#else
        Tensor scores = matmul(query, MatrixOperation::kNONE, key, MatrixOperation::kTRANSPOSE);
        if (mask) scores = binary(ElementWiseOperation::kSUM, scores, mask);
        return matmul(softmax(scores, 3), MatrixOperation::kNONE, value, MatrixOperation::kNONE);
#endif
    }

    Tensor convolution(Tensor x, Parameter kernel, Parameter bias, int64_t channels, Window window,
                       Shape dilations, int64_t groups) {
        auto* layer =
            definition->addConvolutionNd(*x, channels, window.size, kernel.weights, bias.weights);
        return convolve(named(layer), kernel, bias, window, dilations, groups);
    }

    Tensor deconvolution(Tensor x, Parameter kernel, Parameter bias, int64_t channels,
                         Window window, Shape dilations, int64_t groups) {
        auto* layer =
            definition->addDeconvolutionNd(*x, channels, window.size, kernel.weights, bias.weights);
        return convolve(named(layer), kernel, bias, window, dilations, groups);
    }

    // Symmetric int8, with one scale or with one for each index along `axis`.
    Tensor quantize(Tensor x, Tensor scale, int32_t axis) {
        auto* layer = named(definition->addQuantize(*x, *scale, DataType::kINT8));
        if (scale->getDimensions().nbDims > 0) layer->setAxis(axis);
        return layer->getOutput(0);
    }

    Tensor dequantize(Tensor x, Tensor scale, int32_t axis) {
        auto* layer = named(definition->addDequantize(*x, *scale, DataType::kFLOAT));
        if (scale->getDimensions().nbDims > 0) layer->setAxis(axis);
        return layer->getOutput(0);
    }

    Tensor max_pool(Tensor x, Window window) {
        return slide(named(definition->addPoolingNd(*x, PoolingType::kMAX, window.size)), window);
    }

    Tensor average_pool(Tensor x, Window window, bool count_padding) {
        auto* layer = named(definition->addPoolingNd(*x, PoolingType::kAVERAGE, window.size));
        layer->setAverageCountExcludesPadding(!count_padding);
        return slide(layer, window);
    }

    Tensor resize(Tensor x, Sizes shape, Filter filter) {
        auto* layer = named(definition->addResize(*x));
        shape.computed ? layer->setInput(1, *shape.computed)
                       : layer->setOutputDimensions(shape.fixed);
        layer->setResizeMode(filter.mode);
        layer->setCoordinateTransformation(filter.coordinates);
        layer->setSelectorForSinglePixel(filter.single_pixel);
        layer->setNearestRounding(filter.rounding);
        layer->setCubicCoeff(filter.cubic_coefficient);
        layer->setExcludeOutside(filter.exclude_outside);
        return layer->getOutput(0);
    }

    Tensor grid_sample(Tensor x, Tensor grid, InterpolationMode mode, SampleMode outside,
                       bool align_corners) {
        auto* layer = named(definition->addGridSample(*x, *grid));
        layer->setInterpolationMode(mode);
        layer->setAlignCorners(align_corners);
        checked(layer->setSampleMode(outside), "cannot set what lies outside the input");
        return layer->getOutput(0);
    }

private:
    ISliceLayer* add_slice(Tensor x, const Sizes& starts, const Sizes& sizes, Shape steps) {
        auto* layer = named(definition->addSlice(*x, starts.fixed, sizes.fixed, steps));
        if (starts.computed) layer->setInput(1, *starts.computed);
        if (sizes.computed) layer->setInput(2, *sizes.computed);
        return layer;
    }

    static uint32_t mask(Shape axes) {
        uint32_t bits = 0;
        for (int32_t i = 0; i < axes.nbDims; ++i) bits |= 1u << axes.d[i];
        return bits;
    }

    template <typename Layer>
    static Tensor slide(Layer* layer, const Window& window) {
        layer->setStrideNd(window.strides);
        layer->setPrePadding(window.pads_before);
        layer->setPostPadding(window.pads_after);
        return layer->getOutput(0);
    }

    template <typename Layer>
    static Tensor convolve(Layer* layer, Parameter kernel, Parameter bias, const Window& window,
                           Shape dilations, int64_t groups) {
        if (kernel.tensor) layer->setInput(1, *kernel.tensor);
        if (bias.tensor) layer->setInput(2, *bias.tensor);
        layer->setDilationNd(dilations);
        layer->setNbGroups(groups);
        return slide(layer, window);
    }
};
