// Runs the model once, from one file of tensors to another.

#include <filesystem>
#include <iostream>

#include "model.hpp"

int main(int argc, char** argv) {
    if (argc != 3 && argc != 4) {
        std::cerr << "usage: model INPUTS.npz OUTPUTS.npz [WEIGHTS.safetensors]\n";
        return 2;
    }
    try {
        auto beside_program = std::filesystem::path(argv[0]).replace_filename("weights.safetensors");
        Arrays inputs = read_npz(argv[1]);
        Shapes shapes;
        for (const auto& [name, array] : inputs) shapes[name] = array.shape;
        Network net(argc == 4 ? argv[3] : beside_program.string(), shapes);
        build_model(net);
        write_npz(argv[2], net.run(inputs));
    } catch (const std::exception& error) {
        std::cerr << "error: " << error.what() << '\n';
        return 1;
    }
}
