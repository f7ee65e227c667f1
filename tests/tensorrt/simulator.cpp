// A simulated GPU, as one library that takes the place of both TensorRT and the CUDA runtime.
//
// The real TensorRT makes every network and builds every engine. The network, as its getters
// describe it, is appended to the engine, and running that engine has evaluate.py compute it.
//
// Compile it with REAL_TENSORRT, PYTHON and EVALUATOR defined as paths. It reads these variables:
//   SIMULATOR_TRACE   a file that gets a line for each build, load, allocation, copy and run
//   SIMULATOR_GPU     the name of the GPU
//   SIMULATOR_FAULT   `build` or `stale`, to have the real TensorRT refuse a network or an engine

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <memory>
#include <mutex>
#include <vector>

#include "forgery.hpp"
#include "read_back.hpp"

namespace {

std::string setting(const char* name) { return getenv(name) ? getenv(name) : ""; }

void trace(const std::string& line) {
    std::ofstream(setting("SIMULATOR_TRACE"), std::ios::app) << line + '\n';
}

template <typename Function>
Function* real(Function*, const char* name) {
    static void* library = dlopen(REAL_TENSORRT, RTLD_NOW);
    return reinterpret_cast<Function*>(dlsym(library, name));
}
#define REAL(function) real(function, #function)

// A frame is a length and that many bytes.
std::string frame(std::string_view bytes) {
    uint64_t size = bytes.size();
    return std::string(reinterpret_cast<char*>(&size), sizeof size).append(bytes);
}

std::string_view unframe(std::string_view& bytes) {
    uint64_t size;
    std::memcpy(&size, bytes.data(), sizeof size);
    std::string_view contents = bytes.substr(sizeof size, size);
    bytes.remove_prefix(sizeof size + size);
    return contents;
}

// The stream of this thread's last run.
thread_local uintptr_t last_stream;

// GPU memory, by its start and its size.
std::mutex memory_mutex;
std::map<const void*, size_t> memory;

bool is_on_gpu(const void* start, size_t bytes) {
    std::lock_guard lock(memory_mutex);
    return memory.count(start) && memory[start] >= bytes;
}

// Sends frames to the one evaluator of this process, and returns the frame that it answers with.
std::string evaluate(std::string_view request) {
    static std::mutex mutex;
    static int channel = [] {
        int ends[2];
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        for (int stream : {0, 1}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
        const char* words[] = {PYTHON, "-B", EVALUATOR, nullptr};
        posix_spawn(nullptr, PYTHON, &actions, nullptr, const_cast<char**>(words), environ);
        close(ends[1]);
        return ends[0];
    }();
    std::lock_guard lock(mutex);
    uint64_t size = 0;
    send(channel, request.data(), request.size(), MSG_NOSIGNAL);
    recv(channel, &size, sizeof size, MSG_WAITALL);
    std::string answer(size, 0);
    if (size) recv(channel, answer.data(), size, MSG_WAITALL);
    return answer;
}

// An input or output of an engine.
struct Port {
    TensorIOMode mode;
    DataType type;
    Dims shape;
    char name[4096];

    size_t bytes() const {
        size_t bytes = width(type);
        for (int i = 0; i < shape.nbDims; ++i) bytes *= shape.d[i];
        return bytes;
    }
};

struct Loaded {
    std::vector<Port> ports;
    std::string network;
    ILogger* logger;

    Port port(std::string_view name) const {
        for (const Port& port : ports) {
            if (name == port.name) return port;
        }
        return {TensorIOMode::kNONE, {}, {-1, {}}, {}};
    }
};

struct Bound {
    const Loaded* engine;
    std::map<std::string, void*> addresses;

    bool fail(const std::string& why) const {
        engine->logger->log(ILogger::Severity::kERROR, ("simulator: " + why).c_str());
        return false;
    }

    bool run() {
        std::string inputs;
        for (const Port& port : engine->ports) {
            auto* data = static_cast<char*>(addresses[port.name]);
            if (!is_on_gpu(data, port.bytes()))
                return fail(std::string(port.name) + " is not on the GPU");
            if (port.mode == TensorIOMode::kINPUT) inputs.append(data, port.bytes());
        }
        // The answer is a complaint, perhaps empty, and the outputs.
        std::string answer = evaluate(engine->network + frame(inputs));
        if (answer.empty()) return fail("the evaluator has gone");
        std::string_view rest = answer, complaint = unframe(rest);
        if (!complaint.empty()) return fail(std::string(complaint));
        for (const Port& port : engine->ports) {
            if (port.mode != TensorIOMode::kOUTPUT) continue;
            rest.remove_prefix(rest.copy(static_cast<char*>(addresses[port.name]), port.bytes()));
        }
        return true;
    }
};

using Memory = Forged<IHostMemory, std::string>;
using Runtime = Forged<IRuntime, ILogger*>;
using Engine = Forged<ICudaEngine, Loaded>;
using Context = Forged<IExecutionContext, Bound>;

// A simulated engine is the real one, frames for its ports and network, its length and this.
constexpr std::string_view MARK = "simulated";

using Build = IHostMemory*(void*, INetworkDefinition&, IBuilderConfig&);
std::atomic<Build*> real_build;

IHostMemory* build(void* builder, INetworkDefinition& network, IBuilderConfig& config) {
    if (setting("SIMULATOR_FAULT") == "build") network.unmarkOutput(*network.getOutput(0));
    std::unique_ptr<IHostMemory> built(real_build.load()(builder, network, config));
    if (!built) return nullptr;
    trace("build tf32=" + std::to_string(config.getFlag(BuilderFlag::kTF32)) +
          " level=" + std::to_string(config.getBuilderOptimizationLevel()) +
          " workspace=" + std::to_string(config.getMemoryPoolLimit(MemoryPoolType::kWORKSPACE)));
    std::string ports;
    auto add = [&](TensorIOMode mode, ITensor* tensor) {
        Port port{mode, tensor->getType(), tensor->getDimensions(), {}};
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
    return new Engine({ports, std::string(rest), runtime.state});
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
    Engine::define(
        &VCudaEngine::createExecutionContext,
        [](Engine::Self& it) -> IExecutionContext* { return new Context({&it.state, {}}); });
    Context::define(&VExecutionContext::setTensorAddress,
                    [](Context::Self& it, Name name, void* data) {
                        it.state.addresses[name] = data;
                        return it.state.engine->port(name).mode != TensorIOMode::kNONE;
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
    return builder;
}

void* createInferRuntime_INTERNAL(void* logger, int32_t) noexcept {
    return static_cast<IRuntime*>(new Runtime(static_cast<ILogger*>(logger)));
}

uintptr_t simulator_last_stream() { return last_stream; }

int32_t getInferLibVersion() noexcept { return REAL(getInferLibVersion)(); }
int32_t getInferLibBuildVersion() noexcept { return REAL(getInferLibBuildVersion)(); }

const char* cudaGetErrorString(cudaError_t) { return "the simulator refuses these arguments"; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* gpu, int) {
    *gpu = {};
    ("simulated GPU" + setting("SIMULATOR_GPU")).copy(gpu->name, sizeof gpu->name - 1);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void** start, size_t bytes) {
    trace("allocate");
    std::lock_guard lock(memory_mutex);
    memory[*start = malloc(bytes)] = bytes;
    return cudaSuccess;
}

cudaError_t cudaFree(void* start) {
    std::lock_guard lock(memory_mutex);
    if (!memory.erase(start)) return cudaErrorInvalidValue;
    return free(start), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
    bool is_upload = kind == cudaMemcpyHostToDevice;
    if (is_on_gpu(to, bytes) != is_upload || is_on_gpu(from, bytes) == is_upload)
        return cudaErrorInvalidValue;
    trace("copy");
    return std::memcpy(to, from, bytes), cudaSuccess;
}
}
