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

    Tensor reshape(Tensor x, Shape shape) {
        auto* layer = named(definition->addShuffle(*x));
        layer->setReshapeDimensions(shape);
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

    Tensor slice(Tensor x, Shape starts, Shape sizes, Shape steps) {
        return result(definition->addSlice(*x, starts, sizes, steps));
    }

    // A slice that reaches outside `x`.
    Tensor pad(SampleMode mode, Tensor x, Shape starts, Shape sizes, Tensor fill) {
        Shape steps = sizes;
        std::fill_n(steps.d, steps.nbDims, 1);
        auto* layer = named(definition->addSlice(*x, starts, sizes, steps));
        layer->setMode(mode);
        if (fill) layer->setInput(4, *fill);
        return layer->getOutput(0);
    }

    // The int32 numbers from zero up to `count`.
    Tensor range(int64_t count) {
        Tensor start = integer(0, DataType::kINT32, 0), step = integer(1, DataType::kINT32, 1);
        auto* layer =
            named(definition->addFill(Shape{count}, FillOperation::kLINSPACE, DataType::kINT32));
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

    Tensor cumulative_sum(Tensor x, int32_t axis, bool exclusive, bool reverse) {
        Tensor along = integer(axis, DataType::kINT32, 0);
        return result(
            definition->addCumulative(*x, *along, CumulativeOperation::kSUM, exclusive, reverse));
    }

    // The values and their indices.
    std::array<Tensor, 2> top_k(TopKOperation operation, Tensor x, int32_t k, int32_t axis) {
        auto* layer = named(definition->addTopK(*x, operation, k, mask({axis}), DataType::kINT64));
        return {layer->getOutput(0), layer->getOutput(1)};
    }

    Tensor softmax(Tensor x, int32_t axis) {
        auto* layer = named(definition->addSoftMax(*x));
        layer->setAxes(mask({axis}));
        return layer->getOutput(0);
    }

    Tensor normalize(Tensor x, Tensor scale, Tensor bias, Shape axes, int64_t groups,
                     float epsilon) {
        auto* layer = named(definition->addNormalizationV2(*x, *scale, *bias, mask(axes)));
        layer->setNbGroups(groups);
        layer->setEpsilon(epsilon);
        return layer->getOutput(0);
    }

    Tensor matmul(Tensor a, MatrixOperation a_is, Tensor b, MatrixOperation b_is) {
        return result(definition->addMatrixMultiply(*a, a_is, *b, b_is));
    }

    // softmax(query @ key^T + mask) @ value, in one kernel where the GPU has one.
    Tensor attention(Tensor query, Tensor key, Tensor value, Tensor mask) {
        auto* attention = named(definition->addAttentionV2(
            *query, *key, *value, AttentionNormalizationOp::kSOFTMAX, CausalMaskKind::kNONE));
        checked(attention->setDecomposable(true), "cannot let attention be decomposed");
        if (mask) checked(attention->setMask(*mask), "cannot mask attention");
        return attention->getOutput(0);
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

    Tensor resize(Tensor x, Shape shape, Filter filter) {
        auto* layer = named(definition->addResize(*x));
        layer->setOutputDimensions(shape);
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
