// The program's two commands: build an engine from a model, and run an engine on files.
#pragma once

#include <filesystem>
#include <iostream>
#include <limits>

#include "engine.hpp"
#include "files.hpp"
#include "layers.hpp"

// Layers whose weights are in a safetensors file.
class StoredLayers : public Layers {
public:
    explicit StoredLayers(const std::string& weights_path) : file(weights_path) {}

protected:
    Weights weights(const std::string& key, DataType type, size_t count) {
        return keep(type, file.read(key, count * size_of(type)));
    }

private:
    WeightsFile file;
};

// From the engine's name for an input or output to the model's, where the two differ.
using Renamed = std::map<std::string, std::string>;

inline std::string numpy_type(DataType type) {
    switch (type) {
        case DataType::kFLOAT: return "f4";
        case DataType::kHALF: return "f2";
        case DataType::kBF16: return "V2";
        case DataType::kINT8: return "i1";
        case DataType::kINT32: return "i4";
        case DataType::kINT64: return "i8";
        case DataType::kUINT8: return "u1";
        case DataType::kBOOL: return "b1";
        default: throw std::runtime_error("the engine has a type that NumPy lacks");
    }
}

inline Arrays run_engine(const Engine& engine, const Arrays& given, const Renamed& renamed) {
    auto key = [&](const char* name) { return renamed.count(name) ? renamed.at(name) : name; };
    std::vector<Binding> inputs, outputs;
    for (const char* name : engine.names(TensorIOMode::kINPUT)) {
        const Array& array =
            find_input(given, key(name), numpy_type(engine.type(name)), engine.shape(name));
        inputs.push_back({name, const_cast<char*>(array.bytes.data()), false});
    }
    Arrays results;
    for (const char* name : engine.names(TensorIOMode::kOUTPUT)) {
        Array& array = results[key(name)];
        array = {numpy_type(engine.type(name)), engine.shape(name),
                 std::string(engine.bytes(name), 0)};
        outputs.push_back({name, array.bytes.data(), false});
    }
    Context(engine).run(inputs, outputs, cudaStreamPerThread);
    return results;
}

// Does what the arguments say, with the engine and the weights in `folder`.
template <typename Model>
int command(const std::filesystem::path& folder, const std::vector<std::string>& arguments) try {
    std::string engine_path = folder / "model.engine";
    if (arguments.size() == 1 && arguments[0] == "build") {
        Model model(folder / "weights.safetensors");
        model.define();
        auto plan = model.build(Model::options);
        write_file(engine_path, {{static_cast<const char*>(plan->data()), plan->size()}});
    } else if (arguments.size() == 3 && arguments[0] == "run") {
        Arrays given = read_npz(arguments[1]);
        Engine engine(Reader(engine_path).rest());
        write_npz(arguments[2], run_engine(engine, given, Model::renamed));
    } else {
        std::cerr << "usage: model build\n       model run INPUTS.npz OUTPUTS.npz\n";
        return 2;
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
