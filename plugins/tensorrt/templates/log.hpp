// Turns TensorRT's failures into exceptions that quote its log.
#pragma once

#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "edition.hpp"

// TensorRT has one logger for a process, which must outlive everything that it makes.
class Log : public nvinfer1::ILogger {
public:
    static Log& instance() {
        static Log* log = new Log;
        return *log;
    }

    void log(Severity severity, const char* line) noexcept override {
        std::lock_guard lock(mutex);
        if (severity > Severity::kERROR || errors.size() > MAX_BYTES) return;
        errors += std::string("\n  TensorRT: ") + line;
    }

    // The errors since the last call, each on a line of its own.
    std::string take() {
        std::lock_guard lock(mutex);
        return std::exchange(errors, {});
    }

private:
    // One fault sets off many errors, and the first few say most.
    static constexpr size_t MAX_BYTES = 2000;
    std::mutex mutex;
    std::string errors;
};

// Passes on what TensorRT returned, unless that is null or false.
template <typename T>
T checked(T result, const std::string& failure) {
    if (!result) throw std::runtime_error(failure + Log::instance().take());
    return result;
}
