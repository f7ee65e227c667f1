// Stands in for TensorRT's objects. Each of its public classes forwards to an `mImpl` with dozens
// of virtual functions, so this fills in a few slots of a table, by the Itanium C++ ABI.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

using Table = std::array<void*, 256>;

template <typename Method>
size_t slot(Method method) {
    uintptr_t offset;
    std::memcpy(&offset, &method, sizeof offset);
    return offset / sizeof(void*);
}

// An `Interface` whose implementation is a `State` and the functions given to `define`.
template <typename Interface, typename State>
class Forged : public Interface {
public:
    struct Self {
        void** functions;
        State state;
    };

    explicit Forged(State state) : self{table.data(), std::move(state)} {
        this->mImpl = reinterpret_cast<decltype(this->mImpl)>(&self);
    }

    ~Forged() noexcept override = default;

    State& state() { return self.state; }

    // `function` takes a `Self&` and then the method's arguments.
    template <typename Method, typename Function>
    static void define(Method method, Function function) {
        table.at(slot(method)) = reinterpret_cast<void*>(+function);
    }

private:
    static inline Table table;
    Self self;
};

// Replaces one virtual function of a real object, and returns the one that it had.
template <typename Method, typename Function>
Function* intercept(void* object, Method method, Function* replacement) {
    // A table starts two words before its first function.
    constexpr size_t PREFIX = 2;
    void**& functions = *static_cast<void***>(object);
    static void** const original = functions;
    static Table copy = [&] {
        Table copy;
        std::memcpy(copy.data(), original - PREFIX, sizeof copy);
        copy.at(PREFIX + slot(method)) = reinterpret_cast<void*>(replacement);
        return copy;
    }();
    functions = copy.data() + PREFIX;
    return reinterpret_cast<Function*>(original[slot(method)]);
}
