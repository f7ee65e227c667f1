cmake_minimum_required(VERSION 3.18)
project(model LANGUAGES CXX)

set(TENSORRT_ROOT "" CACHE PATH "The folder with TensorRT's include/ and lib/")
set(CUDA_ROOT "/usr/local/cuda" CACHE PATH "The folder with the CUDA runtime's include/ and lib/")

# Looked up afresh, so that a changed root takes effect. Python wheels have only versioned names.
foreach(found TENSORRT_INCLUDE TENSORRT_LIBRARY CUDA_INCLUDE CUDA_LIBRARY)
    unset(${found} CACHE)
endforeach()
# NVIDIA's Debian packages use the folders for the architecture.
set(includes include "include/${CMAKE_LIBRARY_ARCHITECTURE}")
set(libraries lib lib64 "lib/${CMAKE_LIBRARY_ARCHITECTURE}")
find_path(TENSORRT_INCLUDE NvInfer.h HINTS "${TENSORRT_ROOT}" PATH_SUFFIXES ${includes} REQUIRED)
find_library(TENSORRT_LIBRARY
    NAMES tensorrt_rtx libtensorrt_rtx.so.1 nvinfer libnvinfer.so.11 libnvinfer.so.10 NAMES_PER_DIR
    HINTS "${TENSORRT_ROOT}" PATH_SUFFIXES ${libraries} REQUIRED)
find_path(CUDA_INCLUDE cuda_runtime_api.h HINTS "${CUDA_ROOT}" PATH_SUFFIXES ${includes} REQUIRED)
find_library(CUDA_LIBRARY
    NAMES cudart libcudart.so.13 libcudart.so.12 NAMES_PER_DIR
    HINTS "${CUDA_ROOT}" PATH_SUFFIXES ${libraries} REQUIRED)

add_executable(model main.cpp)
target_compile_features(model PRIVATE cxx_std_17)
target_compile_options(model PRIVATE -Wall -Wextra)
target_include_directories(model SYSTEM PRIVATE "${TENSORRT_INCLUDE}" "${CUDA_INCLUDE}")
target_link_libraries(model PRIVATE "${TENSORRT_LIBRARY}" "${CUDA_LIBRARY}")
set_target_properties(model PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}")

add_custom_target(engine COMMAND model build COMMENT "Building model.engine" VERBATIM)
