// The connection to evaluate.py, whose path and Python are EVALUATOR and PYTHON.
#pragma once

#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <mutex>
#include <string>

// A frame is a length and that many bytes.
inline std::string frame(std::string_view bytes) {
    uint64_t size = bytes.size();
    return std::string(reinterpret_cast<char*>(&size), sizeof size).append(bytes);
}

inline std::string_view unframe(std::string_view& bytes) {
    uint64_t size;
    std::memcpy(&size, bytes.data(), sizeof size);
    std::string_view contents = bytes.substr(sizeof size, size);
    bytes.remove_prefix(sizeof size + size);
    return contents;
}

// Sends frames to the one evaluator of this process, and returns the frame that it answers with.
inline std::string evaluate(std::shared_ptr<const std::string> network, std::string_view request) {
    static std::mutex mutex;
    static std::weak_ptr<const std::string> last_network;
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
    std::string same = frame("same");
    std::string_view opening = last_network.lock() == network ? same : *network;
    last_network = network;
    for (auto part : {opening, request}) send(channel, part.data(), part.size(), MSG_NOSIGNAL);
    uint64_t size = 0;
    recv(channel, &size, sizeof size, MSG_WAITALL);
    std::string answer(size, 0);
    if (size) recv(channel, answer.data(), size, MSG_WAITALL);
    return answer;
}
