// Times an engine beside the one that TensorRT's own ONNX parser gives, on a GPU:
//   race MODEL.engine MODEL.onnx INPUTS.npz
// It prints each one's best median in milliseconds. Both run in f32 with TF32 off, on fixed shapes
// and on tensors that stay on the GPU. It is compiled with an emitted project's headers.

#include <NvOnnxParser.h>

#include <chrono>

#include "command.hpp"

class Parsed : public Network {
public:
    Parsed(const char* path, const Arrays& inputs)
        : parser(nvonnxparser::createParser(*definition, Log::instance())) {
        checked(parser->parseFromFile(path, 0), std::string("cannot parse ") + path);
        for (int32_t i = 0; i < definition->getNbInputs(); ++i) {
            Tensor input = definition->getInput(i);
            Shape shape;
            for (int64_t size : inputs.at(input->getName()).shape) shape.d[shape.nbDims++] = size;
            input->setDimensions(shape);
        }
    }

private:
    std::unique_ptr<nvonnxparser::IParser> parser;
};

class Runner {
public:
    Runner(std::string_view plan, const Arrays& given) : engine(plan), context(engine) {
        for (const char* name : engine.names(TensorIOMode::kINPUT)) {
            const std::string& bytes = given.at(name).bytes;
            void* memory = inputs.emplace_back(allocate(name)).data;
            cuda(cudaMemcpyAsync(memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice,
                                 cudaStreamPerThread),
                 "cannot copy an input");
        }
        for (const char* name : engine.names(TensorIOMode::kOUTPUT))
            outputs.push_back(allocate(name));
    }

    // The median of a second's runs.
    double median_ms() {
        using Clock = std::chrono::steady_clock;
        std::vector<double> times;
        for (auto end = Clock::now() + std::chrono::seconds(1); Clock::now() < end;) {
            auto start = Clock::now();
            context.run(inputs, outputs, cudaStreamPerThread);
            times.push_back(
                std::chrono::duration<double, std::milli>(Clock::now() - start).count());
        }
        std::sort(times.begin(), times.end());
        return times[times.size() / 2];
    }

private:
    Binding allocate(const char* name) {
        void* memory = nullptr;
        Dims shape = engine.shape(name);
        cuda(cudaMalloc(&memory, engine.bytes(name, shape)), "cannot allocate GPU memory");
        return {name, memory, true, shape};
    }

    Engine engine;
    Context context;
    std::vector<Binding> inputs, outputs;
};

int main(int argc, char** argv) try {
    require(argc == 4, "usage: race MODEL.engine MODEL.onnx INPUTS.npz");
    Arrays inputs = read_npz(argv[3]);
    auto plan = Parsed(argv[2], inputs).build({false, 0, 3});
    Runner ours(Reader(argv[1]).rest(), inputs);
    Runner theirs({static_cast<const char*>(plan->data()), plan->size()}, inputs);
    double our_best = std::numeric_limits<double>::infinity(), their_best = our_best;
    for (int round = 0; round < 3; ++round) {
        our_best = std::min(our_best, ours.median_ms());
        their_best = std::min(their_best, theirs.median_ms());
    }
    std::cout << our_best << ' ' << their_best << '\n';
} catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
