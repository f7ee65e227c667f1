// A program that links ONNX Runtime and runs a model on Tenon: classify PROVIDER.so MODEL.onnx
//
// The model takes one image of 3x224x224, as f32 on standard input, and its scores go to standard
// output in the same way.
#include <iostream>
#include <vector>

#include <onnxruntime_cxx_api.h>

static void use_tenon(Ort::Env &env, Ort::SessionOptions &options, const char *library) {
    env.RegisterExecutionProviderLibrary("tenon", library);
    for (Ort::ConstEpDevice device : env.GetEpDevices()) {
        if (std::string(device.EpName()) == "TenonExecutionProvider") {
            std::unordered_map<std::string, std::string> tenon{{"backends", "cpu"}};
            options.AppendExecutionProvider_V2(env, {device}, tenon);
        }
    }
}

static void classify(Ort::Env &env, const char *library, const char *model) {
    Ort::SessionOptions options;
    use_tenon(env, options, library);
    options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
    Ort::Session session(env, model, options);

    const int64_t shape[] = {1, 3, 224, 224};
    auto image = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape, 4);
    std::cin.read(image.GetTensorMutableData<char>(), image.GetTensorSizeInBytes());
    std::string input = session.GetInputNames()[0], output = session.GetOutputNames()[0];
    const char *inputs[] = {input.c_str()}, *outputs[] = {output.c_str()};
    auto scores = session.Run(Ort::RunOptions(), inputs, &image, 1, outputs, 1);
    std::cout.write(scores[0].GetTensorData<char>(), scores[0].GetTensorSizeInBytes());
}

int main(int count, char **arguments) {
    if (count != 3) {
        std::cerr << "usage: classify PROVIDER.so MODEL.onnx\n";
        return 2;
    }
    Ort::Env env;
    classify(env, arguments[1], arguments[2]);
    env.UnregisterExecutionProviderLibrary("tenon");
}
