/* The C interface of Tenon's backends, version 1.
 *
 * A library exports one TenonBackend with TENON_EXPORT_BACKEND. Each of its functions takes a
 * TenonBackendCall, and returns 0 or the result of tenon_refuse. Any of them may be called from any
 * thread, and several at once. What a function is shown lasts until it returns.
 *
 * The two tables and the call hold their own size, and grow only at the end. So do the structs that
 * the host makes, which is why lists of those are lists of pointers.
 */
#ifndef TENON_BACKEND_H
#define TENON_BACKEND_H

#include <string.h>

#include "tenon_operator.h"

#define TENON_BACKEND_ABI 1
#define TENON_KEY_BYTES 16

/* A size that may be free. Only the host's functions look into it. */
typedef struct TenonSize TenonSize;

/* A tensor in a graph. */
typedef struct {
    size_t id;        /* Tells the values of one region, or of one group, apart. */
    const char *name; /* Any text, perhaps empty, and not always unique. */
    int32_t dtype;
    int32_t rank;
    const int64_t *shape;   /* In the model's order of axes, whatever the layout. */
    const int32_t *layout;  /* The axes in memory, outermost first. */
    const int64_t *strides; /* In elements. */
    int64_t elements;
    size_t bytes;
    const void *data;   /* A constant's elements, or NULL. They may be unaligned: see `keep`. */
    const uint8_t *key; /* TENON_KEY_BYTES that name a constant's contents, or NULL. */
    /* In a region with free sizes, the size of each axis. The numbers above are then only hints. */
    const TenonSize *const *sizes;
} TenonValue;

/* A core operator with its operands. Tenon's `plugin-api/src/ops` says what each one means. */
typedef struct {
    const char *op;
    const char *name; /* The model's node that it stands for. Any text. */
    const TenonAttribute *attributes;
    size_t attribute_count;
    const TenonValue *const *inputs; /* Optional ones are left off the end. */
    size_t input_count;
    const TenonValue *const *outputs;
    size_t output_count;
    /* For each attribute, its items if one of them is a free size, and otherwise NULL. */
    const TenonSize *const *const *attribute_sizes;
} TenonNode;

/* What a backend takes as one unit: a single node, or a match of one of its patterns. */
typedef struct {
    const char *pattern;           /* NULL for a single node. */
    const TenonNode *const *nodes; /* Producers first. */
    size_t node_count;
    const TenonNode *root;           /* The last node: only its outputs are used outside. */
    const TenonValue *const *inputs; /* The operands from outside the group, once for each use. */
    size_t input_count;
} TenonGroup;

/* The part of a model that one backend compiles or emits. */
typedef struct {
    /* In an order that can be run. The backend has accepted each, except for `Reorder` nodes, which
     * copy between the layouts that it has asked for. */
    const TenonGroup *const *groups;
    size_t group_count;
    const TenonValue *const *inputs; /* What a run is given. No constant is among them. */
    size_t input_count;
    const TenonValue *const *outputs; /* What a run must write. Later groups may read them too. */
    size_t output_count;
    const TenonValue *const *values; /* By id. */
    size_t value_count;
    const char *const *symbols; /* A label for each symbol of its free sizes. Any text. */
    size_t symbol_count;
} TenonRegion;

/* What `compile`, `load` and `bind` fill in. It starts as zeros. */
typedef struct {
    void *self;           /* Comes back in `run` and `save`, and at last in `release`. */
    size_t scratch_bytes; /* What each run needs. */
} TenonExecutable;

/* One run. Runs may overlap, so all that one changes is its context, its outputs and its scratch. */
typedef struct {
    void *executable;
    void *context;
    const void *const *inputs; /* Aligned for their elements. NULL if it is updated in place. */
    void *const *outputs;
    void *scratch; /* In main memory, aligned to 64 bytes, with any contents. */
    void *stream;  /* If the backend has a device, the stream to queue the work on. */
} TenonRun;

/* What a node of a pattern wants of an operand. */
#define TENON_ANY (-1)
#define TENON_CONSTANT (-2)
#define TENON_RESULT_OF(node) ((node) + 1)

/* One node of a pattern. This struct never changes. */
typedef struct {
    const char *ops;   /* The operators that may stand here, as in "Relu|Clip". */
    int32_t inputs[8]; /* Its first operands, up to a 0. Both orders are tried if they commute. */
} TenonPatternNode;

/* How sizes are written. This struct never changes. */
typedef struct {
    const char *const *names; /* What stands for each symbol. */
    const char *floor_div;    /* The function that divides and rounds down, or NULL for `//`. */
} TenonNotation;

/* A device as DLPack numbers it: type 1 is main memory, 2 is CUDA and 12 is any other. This struct never
 * changes. */
typedef struct {
    int32_t type, id;
} TenonDevice;

enum { TENON_TO_DEVICE = 1, TENON_FROM_DEVICE = 2, TENON_WITHIN_DEVICE = 3 };

/* A copy of at least one byte, between places that do not overlap. This struct never changes. */
typedef struct {
    void *to;
    const void *from;
    size_t bytes;
    int32_t direction;
} TenonTransfer;

enum { TENON_WARNING = 1, TENON_INFO = 2, TENON_DEBUG = 3 };
enum { TENON_COMPUTES = 0, TENON_COPIES = 1 };

typedef struct TenonBackendCall TenonBackendCall;

/* Writes `memory`, which is zeroed and aligned to 64 bytes. */
typedef int32_t (*TenonFill)(TenonBackendCall *call, void *data, void *memory);

/* What the host does for a backend. A task of `parallel_for` may call only the first four. */
typedef struct {
    size_t size;
    size_t threads; /* The caller's included. A backend starts none of its own. */
    /* The value of one of the manifest's options as text, or NULL if it has no such option. */
    const char *(*option)(TenonBackendCall *call, const char *name);
    /* "name", "runtime_dir", "cache_dir", or "purpose", which is "emit" if nothing will be run. */
    const char *(*setting)(TenonBackendCall *call, const char *name);
    void (*log)(TenonBackendCall *call, int32_t level, const char *message);
    /* Calls `task` once with each index below `count`, perhaps all on the caller's thread. */
    void (*parallel_for)(TenonBackendCall *call, size_t count, TenonTask task, void *data);

    /* The memory that these two give lasts as long as the executable or the template that this call
     * makes. On NULL, return 1: the reason is recorded. `keep` gives a constant's aligned elements. */
    const void *(*keep)(TenonBackendCall *call, const TenonValue *constant);
    /* Packed weights, which `fill` writes unless a plan holds them already. `key` must name all that
     * they depend on: the constants' keys, and the format. */
    const void *(*packed)(TenonBackendCall *call, const void *key, size_t key_bytes, size_t bytes,
                          TenonFill fill, void *data);

    /* In `patterns`. The nodes are in order, and all lead to the last. */
    void (*add_pattern)(TenonBackendCall *call, const char *name, const TenonPatternNode *nodes,
                        size_t count);
    /* In `infer_layout`. A value that is not mentioned is row-major. */
    void (*set_layout)(TenonBackendCall *call, const TenonValue *value, const int32_t *layout);
    /* In `rewrite`, `fingerprint` and `save`: appends to the answer. */
    void (*write)(TenonBackendCall *call, const void *bytes, size_t count);
    /* In `emit`. A command is a program and its arguments, which runs in the project's folder. */
    void (*add_file)(TenonBackendCall *call, const char *path, const void *bytes, size_t count);
    void (*add_command)(TenonBackendCall *call, const char *const *words, size_t count);
    /* While making an executable: this output can take over the memory of this input. A run whose
     * input is NULL finds its elements in the output. */
    void (*add_update)(TenonBackendCall *call, size_t input, size_t output);
    /* In `run`: calls `task` with the index 0, and records its time if the user wants a profile. */
    void (*time)(TenonBackendCall *call, const char *kernel, const char *node, int32_t kind,
                 TenonTask task, void *data);

    /* Each is answered for the hints, and leaves a guard that the answer stays the same. */
    bool (*is_within)(TenonBackendCall *call, const TenonSize *size, int64_t least, int64_t most);
    bool (*is_multiple_of)(TenonBackendCall *call, const TenonSize *size, int64_t divisor);
    bool (*are_equal)(TenonBackendCall *call, const TenonSize *size, const TenonSize *other);
    /* Source code for a size, and for the guard with an index so far, or NULL past the last. */
    const char *(*size_text)(TenonBackendCall *call, const TenonSize *size, TenonNotation notation);
    const char *(*guard_text)(TenonBackendCall *call, size_t index, TenonNotation notation);
} TenonHost;

struct TenonBackendCall {
    size_t size;
    const TenonHost *host;
    void *backend; /* What `create` has put here. */
    void *frame;   /* The host's own. */
    char message[TENON_MAX_MESSAGE];
};

/* Every function is optional, though without `check` a backend takes nothing. C++ wants the
 * fields of an initialiser in this order. */
typedef struct {
    uint32_t abi;
    uint32_t size;
    /* Reads the options, and may set `call->backend`. It must work without the runtime. */
    int32_t (*create)(TenonBackendCall *call);
    int32_t (*destroy)(TenonBackendCall *call);
    /* Fails with the reason why `compile` cannot work on this machine. */
    int32_t (*probe)(TenonBackendCall *call);
    /* Adds the groups of operators that it wants whole. */
    int32_t (*patterns)(TenonBackendCall *call);
    /* Accepts a group, or fails with the reason that `tenon explain` shows. */
    int32_t (*check)(TenonBackendCall *call, const TenonGroup *group);
    /* Sets the layouts that it wants for the inputs, which have those of their producers, and gives
     * for the outputs. */
    int32_t (*infer_layout)(TenonBackendCall *call, const TenonGroup *group);
    /* May write a text graph that takes the group's place. Its inputs are the group's. */
    int32_t (*rewrite)(TenonBackendCall *call, const TenonGroup *group);
    /* Sets the time that an accepted group will take, as a multiple of the time on `cpu`. */
    int32_t (*cost)(TenonBackendCall *call, const TenonGroup *group, float *cost);
    /* Adds the files of a source project, and the commands that build it. */
    int32_t (*emit)(TenonBackendCall *call, const TenonRegion *region);
    int32_t (*compile)(TenonBackendCall *call, const TenonRegion *region, TenonExecutable *made);
    int32_t (*release)(TenonBackendCall *call, void *executable);
    /* The state of a run, which the host reuses for one run at a time. */
    int32_t (*create_context)(TenonBackendCall *call, void *executable, void **context);
    int32_t (*release_context)(TenonBackendCall *call, void *context);
    int32_t (*run)(TenonBackendCall *call, const TenonRun *run);

    /* With all three, the host keeps what `compile` makes. `fingerprint` writes all that the saved
     * bytes depend on besides the region and the plugin's version and options. It clears `is_code`
     * only if forged bytes can do no more harm than wrong results. */
    int32_t (*fingerprint)(TenonBackendCall *call, bool *is_code);
    int32_t (*save)(TenonBackendCall *call, void *executable);
    int32_t (*load)(TenonBackendCall *call, const TenonRegion *region, const void *bytes,
                    size_t count, TenonExecutable *made);

    /* Does the part of `compile` that is the same at all sizes which pass its guards. For each size
     * the host asks `check` again, and gives `bind` the region with numbers and the symbols' values. */
    int32_t (*make_template)(TenonBackendCall *call, const TenonRegion *region, void **made);
    int32_t (*bind)(TenonBackendCall *call, void *from, const TenonRegion *region,
                    const int64_t *symbols, TenonExecutable *made);
    int32_t (*release_template)(TenonBackendCall *call, void *made);
    /* Like `emit`, for a region with free sizes. Its code must refuse sizes that fail a guard. */
    int32_t (*emit_free)(TenonBackendCall *call, const TenonRegion *region);

    /* May change `device` from main memory, and must work without the runtime. The backend then needs
     * all the functions below. Its runs get tensors there, aligned to 256 bytes, and may return once their
     * work is queued. Backends that give the same device use each other's memory and streams. */
    int32_t (*locate)(TenonBackendCall *call, TenonDevice *device);
    /* Memory that is aligned to 256 bytes. The host adds offsets to its address. */
    int32_t (*allocate)(TenonBackendCall *call, size_t bytes, void **address);
    int32_t (*free_memory)(TenonBackendCall *call, void *address);
    /* A queue whose work is done in order. It is not NULL. */
    int32_t (*create_stream)(TenonBackendCall *call, void **stream);
    int32_t (*release_stream)(TenonBackendCall *call, void *stream);
    /* Queues a copy. Its main memory stays untouched until the stream has been waited for. */
    int32_t (*copy)(TenonBackendCall *call, const TenonTransfer *transfer, void *stream);
    /* Returns once all that was queued is done, and fails if any of it has. */
    int32_t (*wait)(TenonBackendCall *call, void *stream);
} TenonBackend;

#define TENON_BACKEND_FUNCTIONS(F)                                                              \
    F(TenonBackend, create) F(TenonBackend, destroy) F(TenonBackend, probe)                     \
    F(TenonBackend, patterns) F(TenonBackend, check) F(TenonBackend, infer_layout)              \
    F(TenonBackend, rewrite) F(TenonBackend, cost) F(TenonBackend, emit)                        \
    F(TenonBackend, compile) F(TenonBackend, release) F(TenonBackend, create_context)           \
    F(TenonBackend, release_context) F(TenonBackend, run) F(TenonBackend, fingerprint)          \
    F(TenonBackend, save) F(TenonBackend, load) F(TenonBackend, make_template)                  \
    F(TenonBackend, bind) F(TenonBackend, release_template) F(TenonBackend, emit_free)          \
    F(TenonBackend, locate) F(TenonBackend, allocate) F(TenonBackend, free_memory)              \
    F(TenonBackend, create_stream) F(TenonBackend, release_stream) F(TenonBackend, copy)        \
    F(TenonBackend, wait)

/* Makes this library a backend, as in TENON_EXPORT_BACKEND(.check = check, .compile = compile). In
 * C++, an exception from any of the functions becomes an error with its message. */
#define TENON_EXPORT_BACKEND(...)                                            \
    TENON_EXPORT_TABLE(tenon_backend, TenonBackend, TENON_BACKEND_FUNCTIONS, \
                       .abi = TENON_BACKEND_ABI, .size = sizeof(TenonBackend), __VA_ARGS__)

/* Writes the reason for declining or failing as `printf` would. Return its result. */
__attribute__((format(printf, 2, 3)))
static inline int32_t tenon_refuse(TenonBackendCall *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(call->message, sizeof call->message, format, arguments);
    va_end(arguments);
    return 1;
}

static inline bool tenon_is(const TenonNode *node, const char *op) {
    return strcmp(node->op, op) == 0;
}

/* The attribute with this name, or NULL. A node has every attribute of its operator. */
static inline const TenonAttribute *tenon_attribute(const TenonNode *node, const char *name) {
    for (size_t at = 0; at < node->attribute_count; at++) {
        if (strcmp(node->attributes[at].name, name) == 0) return &node->attributes[at];
    }
    return NULL;
}

/* An attribute that the operator has. A flag is an integer. */
static inline int64_t tenon_int(const TenonNode *node, const char *name) {
    return *(const int64_t *)tenon_attribute(node, name)->items;
}

static inline float tenon_float(const TenonNode *node, const char *name) {
    return *(const float *)tenon_attribute(node, name)->items;
}

/* Whether all the operands and results of a group's nodes have this element type. */
static inline bool tenon_has_only(const TenonGroup *group, int32_t dtype) {
    for (size_t index = 0; index < group->node_count; index++) {
        const TenonNode *node = group->nodes[index];
        for (size_t at = 0; at < node->input_count; at++) {
            if (node->inputs[at]->dtype != dtype) return false;
        }
        for (size_t at = 0; at < node->output_count; at++) {
            if (node->outputs[at]->dtype != dtype) return false;
        }
    }
    return true;
}

#if defined(__cplusplus) && defined(__cpp_exceptions)
extern "C++" {
namespace tenon {
/* The host's `parallel_for`, with a function of the index. An exception comes back to the caller. */
template <class Body> void parallel_for(TenonBackendCall *call, size_t count, Body body) {
    Loop<Body> loop{body, {}, {}};
    call->host->parallel_for(call, count, Loop<Body>::task, &loop);
    loop.rethrow();
}

/* The host's `time`, with a function of nothing. */
template <class Work>
void time(TenonBackendCall *call, const char *kernel, const char *node, int32_t kind, Work work) {
    auto body = [&](size_t) { work(); };
    Loop<decltype(body)> loop{body, {}, {}};
    call->host->time(call, kernel, node, kind, loop.task, &loop);
    loop.rethrow();
}

/* The host's `packed`, with a function of the memory. */
template <class Fill>
const void *packed(TenonBackendCall *call, const void *key, size_t key_bytes, size_t bytes, Fill fill) {
    TenonFill guarded = [](TenonBackendCall *call, void *data, void *memory) {
        return catching(call, [&] { return (*static_cast<Fill *>(data))(memory), 0; });
    };
    return call->host->packed(call, key, key_bytes, bytes, guarded, &fill);
}
} // namespace tenon
}
#endif

#endif
