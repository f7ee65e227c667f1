// A strongly typed TensorRT network under construction: its edges, its constants and its build.
#pragma once

#include <algorithm>
#include <deque>
#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "log.hpp"

using namespace nvinfer1;

using Tensor = ITensor*;

struct Shape : Dims {
    Shape(std::initializer_list<int64_t> sizes = {}) : Dims{} {
        for (int64_t size : sizes) d[nbDims++] = size;
    }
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

    Tensor input(const std::string& name, DataType type, Shape shape) {
        return checked(definition->addInput(name.c_str(), type, shape), "cannot add input " + name);
    }

    // The shape is the one that the model has, which TensorRT must agree with.
    void output(const std::string& name, Tensor x, Shape shape) {
        Dims found = x->getDimensions();
        bool agrees = std::equal(found.d, found.d + std::max(found.nbDims, 0), shape.d,
                                 shape.d + shape.nbDims);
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

    // The serialised engine. TensorRT-RTX needs no GPU for this.
    std::unique_ptr<IHostMemory> build(const BuildOptions& options) {
        std::unique_ptr<IBuilderConfig> config(
            checked(builder->createBuilderConfig(), "cannot configure the builder"));
        options.tf32 ? config->setFlag(BuilderFlag::kTF32) : config->clearFlag(BuilderFlag::kTF32);
        config->setFlag(BuilderFlag::kSTRICT_NANS);
        config->setBuilderOptimizationLevel(options.optimization_level);
        if (options.workspace_bytes != 0) {
            config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, options.workspace_bytes);
        }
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
    // Bit 0 is kSTRONGLY_TYPED, whose name is deprecated now that no other kind is left.
    static constexpr NetworkDefinitionCreationFlags STRONGLY_TYPED = 1;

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

protected:
    std::unique_ptr<INetworkDefinition> definition;
};
