// Calls generated plugin classes as TensorRT would, with the host's memory in place of a GPU's.

#include <iostream>
#include <memory>

#include "operators.hpp"

extern "C" {
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
    std::memcpy(to, from, bytes);
    return cudaSuccess;
}
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "no error"; }
}

IPluginV3OneRuntime& runtime(IPluginV3& plugin) {
    auto* capability = plugin.getCapabilityInterface(PluginCapabilityType::kRUNTIME);
    return *static_cast<IPluginV3OneRuntime*>(capability);
}

// Makes a plugin, makes another from the fields that an engine would store, and prints its output.
template <typename Creator>
void drive(const std::vector<PluginAttribute>& attributes) {
    TenonTensor image{nullptr, TENON_F32, 4, {1, 1, 2, 3}, {0, 1, 2, 3}, {}};
    set_strides(image);
    Creator creator;
    PluginFields fields({image}, attributes);
    std::unique_ptr<IPluginV3> plugin(
        creator.createPlugin("", &fields.collection, TensorRTPhase::kBUILD));
    auto* stored = runtime(*plugin).getFieldsToSerialize();
    plugin.reset(creator.createPlugin("", stored, TensorRTPhase::kRUNTIME));
    plugin.reset(runtime(*plugin).attachToContext(nullptr));

    float x[] = {1, 9, 2, 8, 3, 7}, y[6] = {};
    const void* inputs[] = {x};
    void* outputs[] = {y};
    checked(runtime(*plugin).enqueue(nullptr, nullptr, inputs, outputs, nullptr, nullptr) == 0, "");
    for (float element : y) std::cout << element << ' ';
    std::cout << '\n';
}

int main() {
    drive<RankFilterOperatorPluginCreator>({
        {"window", TENON_INTS, {1, 3}, {}, {}},
        {"footprint", TENON_INTS, {1, 0, 1}, {}, {}},
        {"rank", TENON_INT, {0}, {}, {}},
        {"borders", TENON_STRINGS, {}, {}, {"wrap", "constant"}},
        {"fill", TENON_FLOAT, {}, {5}, {}},
    });
    drive<PolynomialOperatorPluginCreator>({
        {"coefficients", TENON_FLOATS, {}, {1, -2}, {}},
        {"powers", TENON_INTS, {2, 0}, {}, {}},
    });
}
