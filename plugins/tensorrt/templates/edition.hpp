// Tells TensorRT's editions and releases apart.
#pragma once

#include <NvInfer.h>

// The release of TensorRT whose layers these headers have, as 1016 stands for 10.16. TensorRT-RTX
// has numbers of its own. A lower number may be defined, to use only the layers of that release.
#ifndef TENSORRT_LAYERS
#ifndef TRT_MAJOR_RTX
#define TENSORRT_LAYERS (NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR)
#elif TRT_MAJOR_RTX * 100 + TRT_MINOR_RTX >= 105
#define TENSORRT_LAYERS 1100
#elif TRT_MAJOR_RTX * 100 + TRT_MINOR_RTX >= 103
#define TENSORRT_LAYERS 1015
#else
#define TENSORRT_LAYERS 0
#endif
#endif

#if TENSORRT_LAYERS < 1001
#error "this needs TensorRT 10.1 or later, or TensorRT-RTX 1.3 or later"
#endif

// The bit for this differs between releases, and the later ones have deprecated its name.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
constexpr nvinfer1::NetworkDefinitionCreationFlags STRONGLY_TYPED =
    1U << static_cast<uint32_t>(nvinfer1::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
#pragma GCC diagnostic pop
