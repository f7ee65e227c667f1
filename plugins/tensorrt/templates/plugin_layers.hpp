// The functions that add a custom operator's plugin to a network.
#pragma once

#include <map>

#include "command.hpp"
#include "plugin.hpp"

class PluginLayers : public StoredLayers {
public:
    using StoredLayers::StoredLayers;

protected:
    // Adds a registered plugin, and gives its first output. A layout lists the axes in memory.
    Tensor plugin(const std::string& name, std::vector<Tensor> inputs, std::vector<Shape> layouts,
                  std::vector<PluginAttribute> attributes) {
        std::vector<TenonTensor> described;
        for (size_t i = 0; i < inputs.size(); ++i) described.push_back(describe(inputs[i], layouts[i]));
        PluginFields fields(described, attributes);
        auto* creator = static_cast<IPluginCreatorV3One*>(
            checked(getPluginRegistry()->getCreator(name.c_str(), "1", ""), "there is no " + name));
        auto* made = creator->createPlugin(name.c_str(), &fields.collection, TensorRTPhase::kBUILD);
        IPluginV3& kept = *plugins.emplace_back(checked(made, "cannot make the plugin " + name));
        auto count = static_cast<int32_t>(inputs.size());
        ILayer* layer = named(definition->addPluginV3(inputs.data(), count, nullptr, 0, kept));
        producers[layer->getOutput(0)] = layer;
        return layer->getOutput(0);
    }

    // Another output of the plugin whose first output is `first`.
    Tensor plugin_output(Tensor first, int32_t index) { return producers.at(first)->getOutput(index); }

private:
    static TenonTensor describe(Tensor x, const Shape& layout) {
        Dims shape = x->getDimensions();
        checked(shape.nbDims == layout.nbDims, "TensorRT does not find the shape of a plugin's input");
        TenonTensor tensor{};
        tensor.dtype = ElementType::of(x->getType()).tenon;
        tensor.rank = shape.nbDims;
        std::copy_n(shape.d, shape.nbDims, tensor.shape);
        std::copy_n(layout.d, layout.nbDims, tensor.layout);
        set_strides(tensor);
        return tensor;
    }

    std::vector<std::unique_ptr<IPluginV3>> plugins;
    std::map<Tensor, ILayer*> producers;
};
