// Builds or runs the engine that lies beside this program.

#include "model.hpp"

int main(int argc, char** argv) {
    auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    return command<Model>(folder, {argv + 1, argv + argc});
}
