// A strongly typed TensorRT network under construction: its edges, its constants and its build.
#pragma once

#include <algorithm>
#include <deque>
#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "gpu.hpp"

using namespace nvinfer1;

using Tensor = ITensor*;

struct Shape : Dims {
    Shape(std::initializer_list<int64_t> sizes = {}) : Dims{} {
        for (int64_t size : sizes) d[nbDims++] = size;
    }
};

// Sizes that are numbers, or that are the elements of an int64 vector which the network computes.
struct Sizes {
    Sizes(std::initializer_list<int64_t> sizes = {}) : fixed(sizes) {}
    Sizes(Tensor sizes) : computed(sizes) {
        fixed.nbDims = static_cast<int32_t>(sizes->getDimensions().d[0]);
    }

    Shape fixed;
    Tensor computed = nullptr;
};

struct BuildOptions {
    // Whether f32 products may round their operands to ten bits.
    bool tf32;
    // Zero leaves the limit to TensorRT.
    size_t workspace_bytes;
    int32_t optimization_level;
};

inline size_t size_of(DataType type) {
    switch (type) {
        case DataType::kINT64: return 8;
        case DataType::kFLOAT:
        case DataType::kINT32: return 4;
        case DataType::kHALF:
        case DataType::kBF16: return 2;
        default: return 1;
    }
}

class Network {
public:
    Network()
        : builder(checked(createInferBuilder(Log::instance()), "cannot start TensorRT's builder")),
          definition(checked(builder->createNetworkV2(STRONGLY_TYPED), "cannot make a network")) {}

    // Names the model's node that the next layers stand for, in TensorRT's log and profiles.
    void node(const std::string& name) { node_name = name; }

    // A size of -1 is free, and the input then needs a `size_range`.
    Tensor input(const std::string& name, DataType type, Shape shape) {
        return checked(definition->addInput(name.c_str(), type, shape), "cannot add input " + name);
    }

    // Axes of one name have one size in every run.
    void name_axis(Tensor input, int32_t axis, const std::string& name) {
        input->setDimensionName(axis, name.c_str());
    }

    // The shapes that an input may have. Kernels are chosen for the largest.
    void size_range(const std::string& input, Shape smallest, Shape largest) {
        if (!profile) profile = checked(builder->createOptimizationProfile(), "no profile");
        for (auto [which, shape] : {std::pair{OptProfileSelector::kMIN, smallest},
                                    {OptProfileSelector::kOPT, largest},
                                    {OptProfileSelector::kMAX, largest}}) {
            checked(profile->setDimensions(input.c_str(), which, shape),
                    "cannot set the sizes of input " + input);
        }
    }

    // The shape is the one that the model has, which TensorRT must agree with where both know it.
    void output(const std::string& name, Tensor x, Shape shape) {
        auto may_be_equal = [](int64_t a, int64_t b) { return a == b || a < 0 || b < 0; };
        Dims found = x->getDimensions();
        bool agrees = std::equal(found.d, found.d + std::max(found.nbDims, 0), shape.d,
                                 shape.d + shape.nbDims, may_be_equal);
        checked(found.nbDims >= 0 && agrees, "TensorRT does not find the shape of output " + name);
        x->setName(name.c_str());
        definition->markOutput(*x);
    }

    // TensorRT reads the weights when it builds, and they must stay until then.
    Tensor constant(Weights weights, Shape shape) {
        return result(definition->addConstant(shape, weights));
    }

    // One number, in a tensor whose `rank` axes have size 1.
    Tensor real(float value, DataType type, int32_t rank) {
        return number(keep(DataType::kFLOAT, &value, 1), type, rank);
    }

    Tensor integer(int64_t value, DataType type, int32_t rank) {
        int32_t narrow = static_cast<int32_t>(value);
        bool is_wide = type == DataType::kINT64;
        return number(is_wide ? keep(type, &value, 1) : keep(DataType::kINT32, &narrow, 1), type,
                      rank);
    }

    Tensor cast(Tensor x, DataType type) { return result(definition->addCast(*x, type)); }

    // The serialised engine, for GPUs of some compute capabilities or else for the current one.
    // TensorRT-RTX needs no GPU for this.
    std::unique_ptr<IHostMemory> build(const BuildOptions& options,
                                       const std::vector<int32_t>& targets = {}) {
        std::unique_ptr<IBuilderConfig> config(
            checked(builder->createBuilderConfig(), "cannot configure the builder"));
        options.tf32 ? config->setFlag(BuilderFlag::kTF32) : config->clearFlag(BuilderFlag::kTF32);
#if TENSORRT_LAYERS >= 1006
        config->setFlag(BuilderFlag::kSTRICT_NANS);
#endif
        config->setBuilderOptimizationLevel(options.optimization_level);
        if (options.workspace_bytes != 0) {
            config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, options.workspace_bytes);
        }
        set_targets(*config, targets);
        if (profile) checked(config->addOptimizationProfile(profile) >= 0, "cannot set the sizes");
        IHostMemory* plan = builder->buildSerializedNetwork(*definition, *config);
        return std::unique_ptr<IHostMemory>(checked(plan, "cannot build the engine"));
    }

protected:
    // Checks and names a layer that was just added.
    template <typename Layer>
    Layer* named(Layer* layer) {
        checked(layer, "cannot add a layer for `" + node_name + "`");
        layer->setName((node_name + " #" + std::to_string(definition->getNbLayers())).c_str());
        return layer;
    }

    // The first output of a layer that is complete.
    Tensor result(ILayer* layer) { return named(layer)->getOutput(0); }

    // Weights that live as long as the network.
    Weights keep(DataType type, std::string bytes) {
        const std::string& kept = storage.emplace_back(std::move(bytes));
        return {type, kept.data(), static_cast<int64_t>(kept.size() / size_of(type))};
    }

private:
    Weights keep(DataType type, const void* values, size_t count) {
        return keep(type, std::string(static_cast<const char*>(values), count * size_of(type)));
    }

    Tensor number(Weights value, DataType type, int32_t rank) {
        Shape ones;
        while (ones.nbDims < rank) ones.d[ones.nbDims++] = 1;
        Tensor x = constant(value, ones);
        return value.type == type ? x : cast(x, type);
    }

    std::string node_name = "model";
    std::deque<std::string> storage;
    std::unique_ptr<IBuilder> builder;
    // The builder owns it.
    IOptimizationProfile* profile = nullptr;

protected:
    std::unique_ptr<INetworkDefinition> definition;
};
