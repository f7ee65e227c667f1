/* The C interface of Tenon's custom operators, version 1.
 *
 * For each operator a library exports one function, which returns a TenonOperator. Tenon, and the
 * Python and C++ that it generates, all call the functions in that table.
 *
 * TenonTensor and TenonAttribute never change. TenonCall and TenonOperator grow only at the end,
 * and their `size` says how much of them the other side knows.
 */
#ifndef TENON_OPERATOR_H
#define TENON_OPERATOR_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define TENON_OPERATOR_ABI 1
#define TENON_MAX_RANK 16
#define TENON_MAX_MESSAGE 512

/* Element types, numbered as in ONNX. A bool is one byte that holds 0 or 1. */
enum {
    TENON_ABSENT = 0, /* An optional tensor that the node leaves out. It has no elements. */
    TENON_F32 = 1,
    TENON_U8 = 2,
    TENON_I8 = 3,
    TENON_U16 = 4,
    TENON_I16 = 5,
    TENON_I32 = 6,
    TENON_I64 = 7,
    TENON_BOOL = 9,
    TENON_F16 = 10,
    TENON_F64 = 11,
    TENON_U32 = 12,
    TENON_U64 = 13,
    TENON_BF16 = 16
};

/* A tensor that is dense up to a permutation of its axes. It overlaps no output. */
typedef struct {
    void *data; /* Aligned for its elements. NULL where the contents are not known. */
    int32_t dtype;
    int32_t rank;
    int64_t shape[TENON_MAX_RANK];   /* In the model's order of axes, whatever the layout. */
    int32_t layout[TENON_MAX_RANK];  /* The axes in memory, outermost first: NHWC is 0, 2, 3, 1. */
    int64_t strides[TENON_MAX_RANK]; /* In elements. The caller derives them from the above. */
} TenonTensor;

/* Kinds of attribute, numbered as in ONNX. A bool or an int32 travels as an int64 in its range. */
enum {
    TENON_FLOAT = 1,
    TENON_INT = 2,
    TENON_STRING = 3,
    TENON_TENSOR = 4,
    TENON_FLOATS = 6,
    TENON_INTS = 7,
    TENON_STRINGS = 8
};

typedef struct {
    const char *name;
    int32_t kind;
    size_t count;      /* 1 unless it is a list. */
    const void *items; /* `count` of float, int64_t, TenonTensor or UTF-8 `const char *`. */
} TenonAttribute;

typedef struct {
    const int64_t *items;
    size_t count;
} TenonInts;

typedef struct {
    const float *items;
    size_t count;
} TenonFloats;

typedef struct {
    const char *const *items;
    size_t count;
} TenonStrings;

/* The work of one index of a parallel loop. It must not wait for another index. */
typedef void (*TenonTask)(void *data, size_t index);

/* One call. Its lists are complete, in the manifest's order and of the manifest's types. An optional
 * tensor keeps its place when it is absent, and a variadic one takes all the last places. */
typedef struct {
    size_t size;
    const TenonAttribute *attributes;
    size_t attribute_count;
    TenonTensor *inputs;
    size_t input_count;
    TenonTensor *outputs;
    size_t output_count;
    void *scratch; /* Aligned to 64 bytes, with any contents. */
    size_t scratch_bytes;
    void *stream; /* The cudaStream_t, in `compute_cuda`. */
    char message[TENON_MAX_MESSAGE];
    /* What `prepare` has made. `compute` and `release` get it, and so do the other functions if no
     * input is `prepared`. Several threads may read it at once. */
    void *state;
    /* For `tenon_threads` and `tenon_parallel_for`, which also work with a shorter call. */
    size_t threads;
    void *pool;
    void (*parallel_for)(void *pool, size_t count, TenonTask task, void *data);
} TenonCall;

/* Returns 0, or else writes why it failed to `message`. Several threads may be in it at once. */
typedef int32_t (*TenonFunction)(TenonCall *call);

typedef struct {
    uint32_t abi;
    uint32_t size;
    /* What the library was built for. Unless it is NULL, it must agree with the manifest. */
    const char *signature;
    /* Checks the inputs' shapes and the attributes, and sets each output's dtype, rank and shape.
     * They start as the first input's. The inputs that decide a shape have their data. The other
     * functions see only what this one accepts. */
    TenonFunction infer_outputs;
    /* Writes every element of every output. It is not called if they are all empty. */
    TenonFunction compute;
    /* Optional. Sets `scratch_bytes`. */
    TenonFunction infer_scratch;
    /* Optional. Changes `layout` to what the kernel wants. Inputs start as their producers give
     * them, and outputs as row-major. A kernel must also work when everything is row-major. */
    TenonFunction infer_layouts;
    /* Optional. Like `compute`, on device memory. It queues its work on `stream`. */
    TenonFunction compute_cuda;
    /* Optional. Sets `state`, from the attributes and the `prepared` inputs. The other inputs are
     * absent, and there are no outputs. If those inputs are constants, it is called once. */
    TenonFunction prepare;
    /* Optional. Frees `state`. */
    TenonFunction release;
} TenonOperator;

#ifdef __cplusplus
#define TENON_ENTRY_POINT extern "C" __attribute__((visibility("default")))
#else
#define TENON_ENTRY_POINT __attribute__((visibility("default")))
#endif

static inline int64_t tenon_elements(const TenonTensor *tensor) {
    int64_t elements = 1;
    for (int32_t axis = 0; axis < tensor->rank; axis++) elements *= tensor->shape[axis];
    return elements;
}

/* Gives `tensor` the layout of `like`, which has the same rank. */
static inline void tenon_copy_layout(TenonTensor *tensor, const TenonTensor *like) {
    for (int32_t axis = 0; axis < like->rank; axis++) tensor->layout[axis] = like->layout[axis];
}

/* Writes the reason for a failure as `printf` would. Return its result. */
__attribute__((format(printf, 2, 3)))
static inline int32_t tenon_fail(TenonCall *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(call->message, sizeof call->message, format, arguments);
    va_end(arguments);
    return 1;
}

/* How many threads `tenon_parallel_for` has, the caller's included. */
static inline size_t tenon_threads(const TenonCall *call) {
    return call->size > offsetof(TenonCall, parallel_for) && call->parallel_for ? call->threads : 1;
}

/* Calls `task` once with each index below `count`, on the host's threads. */
static inline void tenon_parallel_for(TenonCall *call, size_t count, TenonTask task, void *data) {
    if (tenon_threads(call) > 1) {
        call->parallel_for(call->pool, count, task, data);
    } else {
        for (size_t index = 0; index < count; index++) task(data, index);
    }
}

#if defined(__cplusplus) && defined(__cpp_exceptions)
extern "C++" {
#include <exception>
#include <mutex>

namespace tenon {
/* Does `work`, and turns an exception into a failure of the call. */
template <class Call, class Work> int32_t catching(Call *call, Work work) {
    try {
        return work();
    } catch (const std::exception &error) {
        snprintf(call->message, sizeof call->message, "threw: %s", error.what());
    } catch (...) {
        snprintf(call->message, sizeof call->message, "threw: something that is no std::exception");
    }
    return 1;
}

/* The function `member` of the table that `Own::table()` gives, with its exceptions caught. */
template <class Own, class Member, Member member, class Call, class... Arguments>
int32_t guarded(Call *call, Arguments... arguments) {
    return catching(call, [&] { return (Own::table().*member)(call, arguments...); });
}

/* A function of the index as a task, whose exceptions wait for `rethrow`. */
template <class Body> struct Loop {
    Body &body;
    std::mutex lock;
    std::exception_ptr thrown;

    static void task(void *data, size_t index) {
        Loop &loop = *static_cast<Loop *>(data);
        try {
            loop.body(index);
        } catch (...) {
            std::lock_guard<std::mutex> held(loop.lock);
            loop.thrown = std::current_exception();
        }
    }

    void rethrow() {
        if (thrown) std::rethrow_exception(thrown);
    }
};

/* Like `tenon_parallel_for`, with a function of the index. An exception comes back to the caller. */
template <class Body> void parallel_for(TenonCall *call, size_t count, Body body) {
    Loop<Body> loop{body, {}, {}};
    tenon_parallel_for(call, count, Loop<Body>::task, &loop);
    loop.rethrow();
}
} // namespace tenon
}

#define TENON_GUARD(Table, member) \
    if (table.member) table.member = tenon::guarded<Own, decltype(&Table::member), &Table::member>;
/* Returns a copy of the table `own` in which each function catches exceptions. */
#define TENON_RETURN_TABLE(Table, FUNCTIONS)                \
    struct Own {                                            \
        static const Table &table() { return own; }         \
        static Table guarded(Table table) {                 \
            FUNCTIONS(TENON_GUARD) return table;            \
        }                                                   \
    };                                                      \
    static const Table guarded = Own::guarded(own);         \
    return &guarded;
#else
#define TENON_RETURN_TABLE(Table, FUNCTIONS) return &own;
#endif

/* Defines a function that returns a table with these fields. */
#define TENON_EXPORT_TABLE(symbol, Table, FUNCTIONS, ...)              \
    _Pragma("GCC diagnostic push")                                     \
    _Pragma("GCC diagnostic ignored \"-Wmissing-field-initializers\"") \
    TENON_ENTRY_POINT const Table *symbol(void) {                      \
        static const Table own = {__VA_ARGS__};                        \
        TENON_RETURN_TABLE(Table, FUNCTIONS)                           \
    }                                                                  \
    _Pragma("GCC diagnostic pop")

#define TENON_OPERATOR_FUNCTIONS(F)                                                            \
    F(TenonOperator, infer_outputs) F(TenonOperator, compute) F(TenonOperator, infer_scratch)  \
    F(TenonOperator, infer_layouts) F(TenonOperator, compute_cuda) F(TenonOperator, prepare)   \
    F(TenonOperator, release)

/* Defines an operator's entry point. The generated header has a shorter macro for each operator. */
#define TENON_EXPORT_OPERATOR(symbol, text, ...)                                              \
    TENON_EXPORT_TABLE(symbol, TenonOperator, TENON_OPERATOR_FUNCTIONS,                       \
                       .abi = TENON_OPERATOR_ABI, .size = sizeof(TenonOperator),              \
                       .signature = text, __VA_ARGS__)

#endif
