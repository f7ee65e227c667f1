// Describes a network through TensorRT's own getters, as JSON and the bytes of its weights.
#pragma once

#include <NvInfer.h>

#include <cmath>
#include <map>
#include <sstream>
#include <string>

using namespace nvinfer1;

inline size_t width(DataType type) {
    if (type == DataType::kINT64) return 8;
    if (type == DataType::kFLOAT || type == DataType::kINT32) return 4;
    return type == DataType::kHALF || type == DataType::kBF16 ? 2 : 1;
}

class ReadBack {
public:
    explicit ReadBack(INetworkDefinition& network) {
        out.precision(9);
        out << "{\"layers\": ";
        list(network.getNbLayers(), [&](int i) { layer(*network.getLayer(i)); });
        out << ", \"inputs\": ";
        list(network.getNbInputs(), [&](int i) { write(network.getInput(i)); });
        out << ", \"outputs\": ";
        list(network.getNbOutputs(), [&](int i) { write(network.getOutput(i)); });
        out << "}";
    }

    std::string json() const { return out.str(); }

    std::string weights;

private:
// Writes what `getNAME` returns under the key NAME.
#define GET(name) field(#name, layer.get##name())
#define CASE(kind, Class) \
    break; \
    case LayerType::k##kind: \
        out << "\"" #kind "\""; \
        if ([[maybe_unused]] auto& layer = static_cast<Class&>(any); true)

    void layer(ILayer& any) {
        out << "{\"kind\": ";
        switch (any.getType()) {
            default: out << "\"number " << int(any.getType()) << '"';
            CASE(ACTIVATION, IActivationLayer) GET(ActivationType), GET(Alpha), GET(Beta);
            CASE(ATTENTION_INPUT, IAttentionInputLayer) {}
            CASE(ATTENTION_OUTPUT, IAttentionOutputLayer) attention(*layer.getAttention());
            CASE(CAST, ICastLayer) GET(ToType);
            CASE(CONCATENATION, IConcatenationLayer) GET(Axis);
            CASE(CONSTANT, IConstantLayer) GET(Weights), GET(Dimensions);
            CASE(CONVOLUTION, IConvolutionLayer) convolution(layer);
            CASE(CUMULATIVE, ICumulativeLayer) GET(Operation), GET(Exclusive), GET(Reverse);
            CASE(DECONVOLUTION, IDeconvolutionLayer) convolution(layer);
            CASE(DEQUANTIZE, IDequantizeLayer) GET(Axis);
            CASE(ELEMENTWISE, IElementWiseLayer) GET(Operation);
            CASE(FILL, IFillLayer) {
                GET(Operation);
                if (!has_input(layer, 0)) GET(Dimensions);
            }
            CASE(GATHER, IGatherLayer) GET(Mode), GET(GatherAxis), GET(NbElementWiseDims);
            CASE(GRID_SAMPLE, IGridSampleLayer) {
                GET(InterpolationMode), GET(AlignCorners), GET(SampleMode);
            }
            CASE(IDENTITY, IIdentityLayer) {}
            CASE(MATRIX_MULTIPLY, IMatrixMultiplyLayer) {
                field("Operation0", layer.getOperation(0));
                field("Operation1", layer.getOperation(1));
            }
            CASE(NORMALIZATION, INormalizationLayer) {
                GET(Epsilon), GET(Axes), GET(NbGroups), field("IsV2", layer.isV2());
            }
            CASE(PARAMETRIC_RELU, IParametricReLULayer) {}
            CASE(POOLING, IPoolingLayer) {
                GET(PoolingType), GET(WindowSizeNd), GET(AverageCountExcludesPadding);
                window(layer);
            }
            CASE(QUANTIZE, IQuantizeLayer) GET(Axis);
            CASE(REDUCE, IReduceLayer) GET(Operation), GET(ReduceAxes), GET(KeepDimensions);
            CASE(RESIZE, IResizeLayer) {
                if (!has_input(layer, 1)) GET(OutputDimensions);
                GET(ResizeMode), GET(CoordinateTransformation);
                GET(CubicCoeff), GET(ExcludeOutside);
                GET(SelectorForSinglePixel), GET(NearestRounding);
            }
            CASE(SCATTER, IScatterLayer) GET(Mode), GET(Axis);
            CASE(SELECT, ISelectLayer) {}
            CASE(SHAPE, IShapeLayer) {}
            CASE(SHUFFLE, IShuffleLayer) {
                GET(FirstTranspose), GET(SecondTranspose);
                if (!has_input(layer, 1)) GET(ReshapeDimensions);
            }
            CASE(SLICE, ISliceLayer) {
                GET(Stride), GET(Mode);
                if (!has_input(layer, 1)) GET(Start);
                if (!has_input(layer, 2)) GET(Size);
            }
            CASE(SOFTMAX, ISoftMaxLayer) GET(Axes);
            CASE(TOPK, ITopKLayer) GET(Operation), GET(K), GET(ReduceAxes);
            CASE(UNARY, IUnaryLayer) GET(Operation);
        }
        out << ", \"inputs\": ";
        list(any.getNbInputs(), [&](int i) { write(any.getInput(i)); });
        out << ", \"outputs\": ";
        list(any.getNbOutputs(), [&](int i) { write(any.getOutput(i)); });
        out << "}";
    }

    // Such an input takes the place of a parameter.
    static bool has_input(ILayer& layer, int index) {
        return index < layer.getNbInputs() && layer.getInput(index);
    }

    template <typename Layer>
    void window(Layer& layer) {
        GET(StrideNd), GET(PrePadding), GET(PostPadding), GET(PaddingMode);
    }

    template <typename Layer>
    void convolution(Layer& layer) {
        GET(KernelWeights), GET(BiasWeights), GET(KernelSizeNd), GET(NbOutputMaps), GET(NbGroups);
        GET(DilationNd), window(layer);
    }

    void attention(IAttention& layer) {
        GET(NormalizationOperation), GET(CausalKind), GET(Mask);
        field("Query", layer.getInput(0)), field("Key", layer.getInput(1));
        field("Value", layer.getInput(2));
    }
#undef GET
#undef CASE

    template <typename T>
    void field(const char* key, T value) {
        out << ", \"" << key << "\": ";
        write(value);
    }

    template <typename Item>
    void list(int count, Item item) {
        out << '[';
        for (int i = 0; i < count; ++i) out << (i ? ", " : ""), item(i);
        out << ']';
    }

    // Integers, flags and enumerations.
    template <typename T>
    void write(T value) { out << int64_t(value); }

    void write(float value) {
        if (std::isfinite(value)) out << value;
        else out << (std::isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
    }

    void write(Dims dims) {
        if (dims.nbDims < 0) out << "null";
        else list(dims.nbDims, [&](int i) { out << dims.d[i]; });
    }

    void write(Permutation permutation) {
        list(Dims::MAX_DIMS, [&](int i) { out << permutation.order[i]; });
    }

    void write(Weights given) {
        out << "{\"offset\": " << weights.size();
        field("count", given.count), field("type", given.type);
        out << "}";
        size_t bytes = given.count * width(given.type);
        if (bytes) weights.append(static_cast<const char*>(given.values), bytes);
    }

    void write(ITensor* tensor) {
        if (!tensor) return void(out << "null");
        out << "{\"id\": " << ids.emplace(tensor, ids.size()).first->second;
        Dims shape = tensor->getDimensions();
        field("type", tensor->getType()), field("shape", shape);
        if (tensor->isNetworkInput()) {
            out << ", \"names\": ";
            list(shape.nbDims, [&](int axis) {
                const char* name = tensor->getDimensionName(axis);
                out << '"' << (name ? name : "") << '"';
            });
        }
        out << "}";
    }

    std::ostringstream out;
    std::map<ITensor*, size_t> ids;
};
