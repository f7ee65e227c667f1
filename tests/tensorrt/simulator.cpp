// A simulated GPU, as one library that takes the place of both TensorRT and the CUDA runtime.
//
// The real TensorRT makes every network and builds every engine. The network, as its getters
// describe it, is appended to the engine, and running that engine has evaluate.py compute it.
//
// Compile it with REAL_TENSORRT, PYTHON and EVALUATOR defined as paths. It reads these variables:
//   SIMULATOR_TRACE       a file that gets a line for each build, load, context, copy, run and so on
//   SIMULATOR_GPU         the name of its two GPUs
//   SIMULATOR_CAPABILITY  their compute capability, if not 86
//   SIMULATOR_FAULT       `build` or `stale`, to have the real TensorRT refuse a network or an engine;
//                         or the contexts that there is no memory for: `context` for all,
//                         `ranged context`, or `second context` of an engine

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <vector>

#include "channel.hpp"
#include "cuda.hpp"
#include "forgery.hpp"
#include "read_back.hpp"

namespace {

using namespace std::string_literals;

template <typename Function>
Function* real(Function*, const char* name) {
    static void* library = dlopen(REAL_TENSORRT, RTLD_NOW);
    return reinterpret_cast<Function*>(dlsym(library, name));
}
#define REAL(function) real(function, #function)

// The stream of this thread's last run.
thread_local uintptr_t last_stream;

// An input or output of an engine. An input has the shapes of its profile too.
struct Port {
    TensorIOMode mode;
    DataType type;
    Dims shape, smallest, largest;
    char name[4096];

    size_t bytes(const Dims& given) const {
        size_t bytes = width(type);
        for (int i = 0; i < given.nbDims; ++i) bytes *= given.d[i];
        return bytes;
    }

    bool is_free() const { return std::count(shape.d, shape.d + shape.nbDims, -1) > 0; }

    bool takes(const Dims& given) const {
        bool fits = mode == TensorIOMode::kINPUT && given.nbDims == shape.nbDims;
        for (int i = 0; fits && i < shape.nbDims; ++i) {
            fits = smallest.d[i] <= given.d[i] && given.d[i] <= largest.d[i];
        }
        return fits;
    }
};

struct Loaded {
    std::vector<Port> ports;
    std::shared_ptr<const std::string> network;
    ILogger* logger;
    int device = current_device;
    // Each context holds it too.
    std::shared_ptr<int> contexts = std::make_shared<int>();

    Port port(std::string_view name) const {
        for (const Port& port : ports) {
            if (name == port.name) return port;
        }
        return {TensorIOMode::kNONE, {}, {-1, {}}, {}, {}, {}};
    }

    bool fail(const std::string& why) const {
        logger->log(ILogger::Severity::kERROR, ("simulator: " + why).c_str());
        return false;
    }
};

struct Bound {
    const Loaded* engine;
    std::shared_ptr<int> counted = engine->contexts;
    std::map<std::string, void*> addresses{};
    // Those of the inputs, and those that have been worked out for the outputs.
    std::map<std::string, Dims> shapes{}, inferred{};

    bool set_shape(const char* name, const Dims& shape) {
        if (!engine->port(name).takes(shape)) return engine->fail("it is outside the profile");
        if (!std::equal(shape.d, shape.d + shape.nbDims, shapes[name].d)) inferred.clear();
        shapes[name] = shape;
        return true;
    }

    Dims shape(const char* name) {
        Port port = engine->port(name);
        if (!port.is_free()) return port.shape;
        if (port.mode == TensorIOMode::kINPUT) return shapes.count(name) ? shapes[name] : port.shape;
        std::string answer;
        if (inferred.empty() && ask("", answer)) {
            std::string_view rest = answer;
            for (const Port& output : engine->ports) {
                if (output.mode != TensorIOMode::kOUTPUT) continue;
                Dims& found = inferred[output.name] = output.shape;
                size_t bytes = found.nbDims * sizeof found.d[0];
                rest.remove_prefix(rest.copy(reinterpret_cast<char*>(found.d), bytes));
            }
        }
        return inferred.count(name) ? inferred[name] : port.shape;
    }

    bool run() {
        if (current_device != engine->device) return engine->fail("another GPU is current");
        std::string inputs, answer;
        for (const Port& port : engine->ports) {
            auto* data = static_cast<char*>(addresses[port.name]);
            size_t bytes = port.bytes(shape(port.name));
            if (!is_on_gpu(data, bytes)) return engine->fail(port.name + " is not on the GPU"s);
            if (port.mode == TensorIOMode::kINPUT) inputs.append(data, bytes);
        }
        if (!ask("run" + inputs, answer)) return false;
        std::string_view rest = answer;
        for (const Port& port : engine->ports) {
            if (port.mode != TensorIOMode::kOUTPUT) continue;
            auto* data = static_cast<char*>(addresses[port.name]);
            rest.remove_prefix(rest.copy(data, port.bytes(shape(port.name))));
        }
        return true;
    }

    bool ask(const std::string& question, std::string& answer) {
        std::string sizes;
        for (const Port& port : engine->ports) {
            if (port.mode != TensorIOMode::kINPUT) continue;
            Dims given = shape(port.name);
            sizes.append(reinterpret_cast<char*>(given.d), given.nbDims * sizeof given.d[0]);
        }
        std::string reply = evaluate(engine->network, frame(sizes) + frame(question));
        if (reply.empty()) return engine->fail("the evaluator has gone");
        std::string_view rest = reply, complaint = unframe(rest);
        answer = rest;
        return complaint.empty() || engine->fail(std::string(complaint));
    }
};

using Memory = Forged<IHostMemory, std::string>;
using Runtime = Forged<IRuntime, ILogger*>;
using Engine = Forged<ICudaEngine, Loaded>;
using Context = Forged<IExecutionContext, Bound>;
// A cache holds this once a context has been made with it.
using Cache = Forged<IRuntimeCache, std::string>;
constexpr std::string_view KERNELS = "kernels";
// A configuration holds the contents of its cache.
using Config = Forged<IRuntimeConfig, std::string*>;

// A simulated engine is the real one, frames for its ports and network, its length and this.
constexpr std::string_view MARK = "simulated";

using Build = IHostMemory*(void*, INetworkDefinition&, IBuilderConfig&);
std::atomic<Build*> real_build;

// A builder's configuration has no getter for its profile, so that is noted when it is made.
using NewProfile = IOptimizationProfile*(void*);
std::atomic<NewProfile*> real_new_profile;
thread_local IOptimizationProfile* last_profile;

IOptimizationProfile* new_profile(void* builder) {
    return last_profile = real_new_profile.load()(builder);
}

IHostMemory* build(void* builder, INetworkDefinition& network, IBuilderConfig& config) {
    if (setting("SIMULATOR_FAULT") == "build") network.unmarkOutput(*network.getOutput(0));
    std::unique_ptr<IHostMemory> built(real_build.load()(builder, network, config));
    if (!built) return nullptr;
    std::string targets;
    for (int i = 0; i < config.getNbComputeCapabilities(); ++i) {
        targets += " sm_" + std::to_string(int(config.getComputeCapability(i)));
    }
    trace("build tf32=" + std::to_string(config.getFlag(BuilderFlag::kTF32)) +
          " level=" + std::to_string(config.getBuilderOptimizationLevel()) +
          " workspace=" + std::to_string(config.getMemoryPoolLimit(MemoryPoolType::kWORKSPACE)) +
          targets);
    std::string ports;
    auto add = [&](TensorIOMode mode, ITensor* tensor) {
        Dims shape = tensor->getDimensions();
        Port port{mode, tensor->getType(), shape, shape, shape, {}};
        if (mode == TensorIOMode::kINPUT && port.is_free()) {
            port.smallest = last_profile->getDimensions(tensor->getName(), OptProfileSelector::kMIN);
            port.largest = last_profile->getDimensions(tensor->getName(), OptProfileSelector::kMAX);
        }
        std::string_view(tensor->getName()).copy(port.name, sizeof port.name - 1);
        ports.append(reinterpret_cast<char*>(&port), sizeof port);
    };
    for (int i = 0; i < network.getNbInputs(); ++i) add(TensorIOMode::kINPUT, network.getInput(i));
    for (int i = 0; i < network.getNbOutputs(); ++i)
        add(TensorIOMode::kOUTPUT, network.getOutput(i));
    ReadBack read(network);
    std::string plan(static_cast<char*>(built->data()), built->size());
    std::string length = frame(plan).substr(0, sizeof(uint64_t));
    return new Memory(plan + frame(ports) + frame(read.json()) + frame(read.weights) + length +
                      MARK.data());
}

ICudaEngine* load(Runtime::Self& runtime, const char* bytes, size_t size) {
    std::string_view plan(bytes, size);
    uint64_t real_size = 0, tail = sizeof real_size + MARK.size();
    bool is_stale = setting("SIMULATOR_FAULT") == "stale";
    if (is_stale || size < tail || plan.substr(size - MARK.size()) != MARK) {
        unsetenv("SIMULATOR_FAULT");
        // The version of the format follows the engine's first four bytes.
        std::string refused(plan);
        if (is_stale) --refused[8];
        std::unique_ptr<IRuntime> judge(static_cast<IRuntime*>(
            REAL(createInferRuntime_INTERNAL)(runtime.state, NV_TENSORRT_VERSION)));
        return judge ? judge->deserializeCudaEngine(refused.data(), size) : nullptr;
    }
    trace("load");
    std::memcpy(&real_size, bytes + size - tail, sizeof real_size);
    std::string_view rest = plan.substr(real_size, size - tail - real_size), stored = unframe(rest);
    std::vector<Port> ports(stored.size() / sizeof(Port));
    std::memcpy(ports.data(), stored.data(), stored.size());
    return new Engine({ports, std::make_shared<std::string>(rest), runtime.state});
}

IExecutionContext* new_context(Engine::Self& it, Config* config) {
    const Loaded& engine = it.state;
    std::string fault = setting("SIMULATOR_FAULT");
    bool is_ranged = std::any_of(engine.ports.begin(), engine.ports.end(), std::mem_fn(&Port::is_free));
    if (fault == "context" || (fault == "ranged context" && is_ranged) ||
        (fault == "second context" && engine.contexts.use_count() > 1)) {
        trace("no memory");
        return engine.fail("out of memory"), nullptr;
    }
    trace("context on " + std::to_string(current_device));
    if (*config->state() != KERNELS) trace("compile kernels"), *config->state() = KERNELS;
    return new Context({&engine});
}

[[maybe_unused]] const bool defined = [] {
    using namespace apiv;
    using Name = const char*;
    Memory::define(&VHostMemory::data, [](Memory::Self& it) { return it.state.data(); });
    Memory::define(&VHostMemory::size, [](Memory::Self& it) { return it.state.size(); });
    Runtime::define(&VRuntime::deserializeCudaEngine, load);
    Engine::define(&VCudaEngine::getNbIOTensors,
                   [](Engine::Self& it) { return int(it.state.ports.size()); });
    Engine::define(&VCudaEngine::getIOTensorName,
                   [](Engine::Self& it, int i) { return +it.state.ports[i].name; });
    Engine::define(&VCudaEngine::getTensorIOMode,
                   [](Engine::Self& it, Name name) { return it.state.port(name).mode; });
    Engine::define(&VCudaEngine::getTensorDataType,
                   [](Engine::Self& it, Name name) { return it.state.port(name).type; });
    Engine::define(&VCudaEngine::getTensorShape,
                   [](Engine::Self& it, Name name) { return it.state.port(name).shape; });
    Engine::define(&VCudaEngine::createRuntimeConfig,
                   [](Engine::Self&) -> IRuntimeConfig* { return new Config(nullptr); });
    Engine::define(&VCudaEngine::createExecutionContextWithRuntimeConfig, new_context);
    Config::define(&VRuntimeConfig::createRuntimeCache,
                   [](Config::Self&) -> IRuntimeCache* { return new Cache(""); });
    Config::define(&VRuntimeConfig::setRuntimeCache,
                   [](Config::Self& it, Cache& cache) { return it.state = &cache.state(), true; });
    Cache::define(&VRuntimeCache::serialize,
                  [](Cache::Self& it) -> IHostMemory* { return new Memory(it.state); });
    Cache::define(&VRuntimeCache::deserialize, [](Cache::Self& it, const char* bytes, size_t size) {
        return std::string_view(bytes, size) == KERNELS && (it.state = KERNELS, true);
    });
    Context::define(&VExecutionContext::setInputShape,
                    [](Context::Self& it, Name name, const Dims& shape) {
                        return it.state.set_shape(name, shape);
                    });
    Context::define(&VExecutionContext::getTensorShape,
                    [](Context::Self& it, Name name) { return it.state.shape(name); });
    Context::define(&VExecutionContext::setTensorAddress,
                    [](Context::Self& it, Name name, void* data) {
                        it.state.addresses[name] = data;
                        return it.state.engine->port(name).mode != TensorIOMode::kNONE &&
                               uintptr_t(data) % GPU_ALIGNMENT == 0;
                    });
    Context::define(&VExecutionContext::enqueueV3, [](Context::Self& it, uintptr_t stream) {
        trace("run");
        last_stream = stream;
        return it.state.run();
    });
    return true;
}();

}  // namespace

extern "C" {

void* createInferBuilder_INTERNAL(void* logger, int32_t version) noexcept {
    struct Opened : IBuilder {
        static void* inside(IBuilder* builder) { return builder->*&Opened::mImpl; }
    };
    auto* builder = static_cast<IBuilder*>(REAL(createInferBuilder_INTERNAL)(logger, version));
    real_build = intercept(Opened::inside(builder), &apiv::VBuilder::buildSerializedNetwork, build);
    real_new_profile =
        intercept(Opened::inside(builder), &apiv::VBuilder::createOptimizationProfile, new_profile);
    return builder;
}

void* createInferRuntime_INTERNAL(void* logger, int32_t) noexcept {
    return static_cast<IRuntime*>(new Runtime(static_cast<ILogger*>(logger)));
}

uintptr_t simulator_last_stream() { return last_stream; }

int32_t getInferLibVersion() noexcept { return REAL(getInferLibVersion)(); }
int32_t getInferLibBuildVersion() noexcept { return REAL(getInferLibBuildVersion)(); }
}
