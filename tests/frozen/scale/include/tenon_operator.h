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
    void *data; /* Aligned for its elements. NULL except in the kernels. */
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
    TENON_FLOATS = 6,
    TENON_INTS = 7,
    TENON_STRINGS = 8
};

typedef struct {
    const char *name;
    int32_t kind;
    size_t count;      /* 1 unless it is a list. */
    const void *items; /* `count` of float, int64_t or `const char *`. Strings are UTF-8. */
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

/* One call. Its lists are complete, in the manifest's order and of the manifest's types. */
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
} TenonCall;

/* Returns 0, or else writes why it failed to `message`. Several threads may be in it at once. */
typedef int32_t (*TenonFunction)(TenonCall *call);

typedef struct {
    uint32_t abi;
    uint32_t size;
    /* What the library was built for. Unless it is NULL, it must agree with the manifest. */
    const char *signature;
    /* Checks the inputs' shapes and the attributes, and sets each output's dtype, rank and shape.
     * They start as the first input's. The other functions see only what this one accepts. */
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
} TenonOperator;

#ifdef __cplusplus
#define TENON_ENTRY_POINT extern "C" __attribute__((visibility("default")))
#else
#define TENON_ENTRY_POINT __attribute__((visibility("default")))
#endif

/* Defines an operator's entry point. The generated header has a shorter macro for each operator. */
#define TENON_EXPORT_OPERATOR(symbol, text, ...)                                     \
    _Pragma("GCC diagnostic push")                                                   \
    _Pragma("GCC diagnostic ignored \"-Wmissing-field-initializers\"")               \
    TENON_ENTRY_POINT const TenonOperator *symbol(void) {                            \
        static const TenonOperator table = {.abi = TENON_OPERATOR_ABI,               \
                                            .size = sizeof(TenonOperator),           \
                                            .signature = text, __VA_ARGS__};         \
        return &table;                                                               \
    }                                                                                \
    _Pragma("GCC diagnostic pop")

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

#endif
