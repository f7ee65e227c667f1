// The program's two commands: build an engine from a model, and run an engine on files.
#pragma once

#include <unistd.h>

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

    // A model with free sizes has its own, which refuses those that it was not written for.
    static void check_sizes(const Arrays&) {}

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

// The size of one axis of an input.
inline int64_t given_size(const Arrays& given, const std::string& name, size_t axis) {
    require(given.count(name), "the input `" + name + "` is missing");
    const std::vector<int64_t>& shape = given.at(name).shape;
    require(axis < shape.size(), "the input `" + name + "` has too few axes: " + shape_text(shape));
    return shape[axis];
}

inline void require_size(const Arrays& given, const std::string& name, size_t axis, int64_t size) {
    int64_t found = given_size(given, name, axis);
    require(found == size, "axis " + std::to_string(axis) + " of the input `" + name + "` is " +
                               std::to_string(found) + ", not " + std::to_string(size));
}

inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

inline Arrays run_engine(const Engine& engine, const Arrays& given, const Renamed& renamed) {
    auto key = [&](const char* name) { return renamed.count(name) ? renamed.at(name) : name; };
    auto list = [](const Dims& shape) { return std::vector(shape.d, shape.d + shape.nbDims); };
    std::vector<Binding> inputs, outputs;
    for (const char* name : engine.names(TensorIOMode::kINPUT)) {
        Dims shape = engine.shape(name);
        for (int32_t axis = 0; axis < shape.nbDims; ++axis) {
            if (shape.d[axis] < 0) shape.d[axis] = given_size(given, key(name), axis);
        }
        const Array& array =
            find_input(given, key(name), numpy_type(engine.type(name)), list(shape));
        inputs.push_back({name, const_cast<char*>(array.bytes.data()), false, shape});
    }
    Context context(engine);
    context.set_shapes(inputs);
    Arrays results;
    for (const char* name : engine.names(TensorIOMode::kOUTPUT)) {
        Dims shape = context.shape(name);
        Array& array = results[key(name)];
        array = {numpy_type(engine.type(name)), list(shape),
                 std::string(engine.bytes(name, shape), 0)};
        outputs.push_back({name, array.bytes.data(), false, shape});
    }
    context.run(inputs, outputs, cudaStreamPerThread);
    return results;
}

// Replaces a file at once, since other runs may be reading it. A failure costs only time.
inline void keep_kernels(const std::string& path, const std::string& kernels) try {
    std::string draft = path + '.' + std::to_string(getpid());
    write_file(draft, {kernels});
    std::filesystem::rename(draft, path);
} catch (const std::exception& error) {
    std::cerr << "warning: " << error.what() << '\n';
}

// Does what the arguments say, with the engine and the weights in `folder`.
template <typename Model>
int command(const std::filesystem::path& folder, const std::vector<std::string>& arguments) try {
    std::string engine_path = folder / "model.engine", kernels_path = folder / "model.kernels";
    if (arguments.size() == 1 && arguments[0] == "build") {
        Model model(folder / "weights.safetensors");
        model.define();
        auto plan = model.build(Model::options, Model::compute_capabilities);
        std::filesystem::remove(kernels_path);
        write_file(engine_path, {{static_cast<const char*>(plan->data()), plan->size()}});
    } else if (arguments.size() == 3 && arguments[0] == "run") {
        Arrays given = read_npz(arguments[1]);
        Model::check_sizes(given);
        std::string kernels =
            std::filesystem::exists(kernels_path) ? Reader(kernels_path).rest() : "";
        Engine engine(Reader(engine_path).rest(), kernels);
        write_npz(arguments[2], run_engine(engine, given, Model::renamed));
        std::string compiled = engine.compiled_kernels();
        if (compiled != kernels) keep_kernels(kernels_path, compiled);
    } else {
        std::cerr << "usage: model build\n       model run INPUTS.npz OUTPUTS.npz\n";
        return 2;
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
