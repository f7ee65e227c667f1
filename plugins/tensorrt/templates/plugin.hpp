// A TensorRT 11 plugin that calls the kernel of a custom operator. Shapes are fixed.
#pragma once

#include <NvInfer.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <string>
#include <vector>

#include "log.hpp"
#include "tenon_operator.h"

#ifdef TRT_MAJOR_RTX
#error "TensorRT-RTX has no plugins: build with TensorRT 11, or emit without tensorrt.plugins"
#endif

using namespace nvinfer1;

// The element types that both TensorRT's layers and a kernel take.
struct ElementType {
    DataType tensorrt;
    int32_t tenon;
    size_t size;

    template <typename Matches>
    static ElementType find(Matches matches) {
        for (ElementType type : {ElementType{DataType::kFLOAT, TENON_F32, 4},
                                 {DataType::kHALF, TENON_F16, 2},
                                 {DataType::kBF16, TENON_BF16, 2},
                                 {DataType::kINT32, TENON_I32, 4},
                                 {DataType::kINT64, TENON_I64, 8},
                                 {DataType::kBOOL, TENON_BOOL, 1}}) {
            if (matches(type)) return type;
        }
        throw std::runtime_error("a plugin cannot have this element type");
    }

    static ElementType of(DataType type) {
        return find([&](ElementType it) { return it.tensorrt == type; });
    }

    static ElementType of(const TenonTensor& tensor) {
        return find([&](ElementType it) { return it.tenon == tensor.dtype; });
    }
};

inline void set_strides(TenonTensor& tensor) {
    int64_t stride = 1;
    for (int32_t position = tensor.rank - 1; position >= 0; --position) {
        tensor.strides[tensor.layout[position]] = stride;
        stride *= tensor.shape[tensor.layout[position]];
    }
}

// An attribute. Its items are in the one list that its kind uses.
struct PluginAttribute {
    std::string name;
    int32_t kind;
    std::vector<int64_t> ints;
    std::vector<float> floats;
    std::vector<std::string> strings;
};

// All that a plugin is made from, as the fields that an engine stores: the inputs with their
// layouts, the attributes' kinds, and then each attribute. Every string ends in a zero.
class PluginFields {
public:
    PluginFields(const std::vector<TenonTensor>& inputs,
                 const std::vector<PluginAttribute>& attributes) {
        std::vector<int32_t> kinds;
        for (const auto& attribute : attributes) kinds.push_back(attribute.kind);
        add("tenon.inputs", PluginFieldType::kUNKNOWN, inputs.data(), inputs.size() * sizeof(TenonTensor));
        add("tenon.kinds", PluginFieldType::kINT32, kinds.data(), kinds.size());
        for (const auto& [name, kind, ints, floats, strings] : attributes) {
            std::string text;
            for (const auto& item : strings) text.append(item.c_str(), item.size() + 1);
            if (!floats.empty()) {
                add(name, PluginFieldType::kFLOAT32, floats.data(), floats.size());
            } else if (!ints.empty()) {
                add(name, PluginFieldType::kINT64, ints.data(), ints.size());
            } else {
                add(name, PluginFieldType::kCHAR, text.data(), text.size());
            }
        }
    }

    explicit PluginFields(const PluginFieldCollection& from) {
        checked(from.nbFields >= 2, "a plugin's fields are missing");
        for (int32_t i = 0; i < from.nbFields; ++i) {
            add(from.fields[i].name, from.fields[i].type, from.fields[i].data, from.fields[i].length);
        }
    }

    PluginFields(const PluginFields&) = delete;

    // One field's items. Each field's memory comes from `new`, so it is aligned for them.
    template <typename Item>
    const Item* items(size_t field) const {
        return static_cast<const Item*>(fields.at(field).data);
    }

    PluginFieldCollection collection;

private:
    void add(const std::string& name, PluginFieldType type, const void* data, size_t length) {
        size_t size = type == PluginFieldType::kINT64 ? 8 : 4;
        if (type == PluginFieldType::kCHAR || type == PluginFieldType::kUNKNOWN) size = 1;
        const char* bytes = static_cast<const char*>(data);
        fields.emplace_back(names.emplace_back(name).c_str(),
                            contents.emplace_back(bytes, bytes + length * size).data(), type,
                            static_cast<int32_t>(length));
        collection = {static_cast<int32_t>(fields.size()), fields.data()};
    }

    std::deque<std::string> names;
    std::deque<std::vector<char>> contents;
    std::vector<PluginField> fields;
};

// `Derived` has the operator's `name`, its `output_count` and its `entry_point`.
template <typename Derived>
class KernelPlugin : public IPluginV3,
                     public IPluginV3OneCore,
                     public IPluginV3OneBuild,
                     public IPluginV3OneRuntime {
public:
    explicit KernelPlugin(const PluginFieldCollection& from)
        : table(*Derived::entry_point()), fields(from) {
        const TenonTensor* first = fields.items<TenonTensor>(0);
        inputs.assign(first, first + from.fields[0].length / sizeof(TenonTensor));
        for (int32_t i = 2; i < from.nbFields; ++i) read_attribute(i);
        outputs.assign(Derived::output_count, inputs.at(0));
        call(table.infer_outputs, inputs, outputs);
        for (auto& output : outputs) {
            for (int32_t axis = 0; axis < TENON_MAX_RANK; ++axis) output.layout[axis] = axis;
            set_strides(output);
        }
        if (table.infer_scratch) scratch_bytes = call(table.infer_scratch, inputs, outputs);
    }

    IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
        if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
        if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
        return static_cast<IPluginV3OneCore*>(this);
    }

    static IPluginV3* create(const PluginFieldCollection& from) noexcept try {
        return new Derived(from);
    } catch (const std::exception& error) {
        Log::instance().log(ILogger::Severity::kERROR, error.what());
        return nullptr;
    }

    IPluginV3* clone() noexcept override { return create(fields.collection); }
    IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }

    const char* getPluginName() const noexcept override { return Derived::name; }
    const char* getPluginVersion() const noexcept override { return "1"; }
    const char* getPluginNamespace() const noexcept override { return ""; }
    int32_t getNbOutputs() const noexcept override { return Derived::output_count; }

    const PluginFieldCollection* getFieldsToSerialize() noexcept override {
        return &fields.collection;
    }

    int32_t getOutputDataTypes(DataType* types, int32_t count, const DataType*,
                               int32_t) const noexcept override {
        for (int32_t i = 0; i < count; ++i) types[i] = ElementType::of(outputs[i]).tensorrt;
        return 0;
    }

    int32_t getOutputShapes(const DimsExprs*, int32_t, const DimsExprs*, int32_t, DimsExprs* shapes,
                            int32_t count, IExprBuilder& builder) noexcept override {
        for (int32_t i = 0; i < count; ++i) {
            shapes[i].nbDims = outputs[i].rank;
            for (int32_t axis = 0; axis < outputs[i].rank; ++axis) {
                shapes[i].d[axis] = builder.constant(outputs[i].shape[axis]);
            }
        }
        return 0;
    }

    bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors,
                                   int32_t input_count, int32_t) noexcept override {
        const auto& own = position < input_count ? inputs[position] : outputs[position - input_count];
        const PluginTensorDesc& offered = tensors[position].desc;
        return offered.format == TensorFormat::kLINEAR &&
               offered.type == ElementType::of(own).tensorrt;
    }

    int32_t configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                            int32_t) noexcept override {
        return 0;
    }

    int32_t onShapeChange(const PluginTensorDesc*, int32_t, const PluginTensorDesc*,
                          int32_t) noexcept override {
        return 0;
    }

    size_t getWorkspaceSize(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                            int32_t) const noexcept override {
        return table.compute_cuda ? scratch_bytes : 0;
    }

    int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const* sources,
                    void* const* targets, void* workspace, cudaStream_t stream) noexcept override try {
        auto given = inputs, wanted = outputs;
        for (size_t i = 0; i < given.size(); ++i) given[i].data = const_cast<void*>(sources[i]);
        for (size_t i = 0; i < wanted.size(); ++i) wanted[i].data = targets[i];
        if (table.compute_cuda) {
            call(table.compute_cuda, given, wanted, workspace, stream);
        } else {
            compute_on_host(given, wanted, stream);
        }
        return 0;
    } catch (const std::exception& error) {
        Log::instance().log(ILogger::Severity::kERROR, error.what());
        return 1;
    }

private:
    struct alignas(64) Line {
        char bytes[64];
    };

    void read_attribute(int32_t index) {
        const PluginField& field = fields.collection.fields[index];
        TenonAttribute attribute{field.name, fields.items<int32_t>(1)[index - 2],
                                 static_cast<size_t>(field.length), field.data};
        if (field.type == PluginFieldType::kCHAR) {
            auto& items = strings.emplace_back();
            const char* text = fields.items<char>(index);
            for (auto at = text; at < text + field.length; at += std::strlen(at) + 1) {
                items.push_back(at);
            }
            attribute.count = items.size();
            attribute.items = items.data();
        }
        attributes.push_back(attribute);
    }

    // Gives the call's `scratch_bytes`.
    size_t call(TenonFunction function, std::vector<TenonTensor>& in, std::vector<TenonTensor>& out,
                void* scratch = nullptr, cudaStream_t stream = nullptr) const {
        TenonCall call{sizeof call, attributes.data(), attributes.size(), in.data(), in.size(),
                       out.data(),  out.size(),        scratch,           scratch_bytes, stream,
                       {},          nullptr,           1,                 nullptr,   nullptr};
        if (function(&call) == 0) return call.scratch_bytes;
        call.message[TENON_MAX_MESSAGE - 1] = 0;
        throw std::runtime_error(std::string(Derived::name) + ": " + call.message);
    }

    // Without a CUDA kernel, the tensors go to the host and back, and the stream waits.
    void compute_on_host(std::vector<TenonTensor> in, std::vector<TenonTensor> out,
                         cudaStream_t stream) const {
        std::deque<std::vector<Line>> memory;
        auto allocate = [&](size_t bytes) { return memory.emplace_back(bytes / 64 + 1).data(); };
        auto size = [](const TenonTensor& x) { return tenon_elements(&x) * ElementType::of(x).size; };
        auto check = [](cudaError_t status) {
            if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
        };
        for (auto& x : in) {
            void* device = std::exchange(x.data, allocate(size(x)));
            check(cudaMemcpyAsync(x.data, device, size(x), cudaMemcpyDeviceToHost, stream));
        }
        check(cudaStreamSynchronize(stream));
        auto results = out;
        for (auto& y : results) y.data = allocate(size(y));
        call(table.compute, in, results, allocate(scratch_bytes));
        for (size_t i = 0; i < out.size(); ++i) {
            check(cudaMemcpyAsync(out[i].data, results[i].data, size(out[i]), cudaMemcpyHostToDevice,
                                  stream));
        }
        check(cudaStreamSynchronize(stream));
    }

    const TenonOperator& table;
    PluginFields fields;
    std::deque<std::vector<const char*>> strings;
    std::vector<TenonAttribute> attributes;
    std::vector<TenonTensor> inputs, outputs;
    size_t scratch_bytes = 0;
};

// Makes a `Plugin` when a network is defined, and again when an engine is loaded.
template <typename Plugin>
class KernelPluginCreator : public IPluginCreatorV3One {
public:
    const char* getPluginName() const noexcept override { return Plugin::name; }
    const char* getPluginVersion() const noexcept override { return "1"; }
    const char* getPluginNamespace() const noexcept override { return ""; }
    const PluginFieldCollection* getFieldNames() noexcept override { return &names; }

    IPluginV3* createPlugin(const char*, const PluginFieldCollection* fields,
                            TensorRTPhase) noexcept override {
        return Plugin::create(*fields);
    }

private:
    PluginFieldCollection names;
};
