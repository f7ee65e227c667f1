// A backend that gives matrix products to OpenBLAS, and adds a bias with a library of its own.
#include <cblas.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <vector>

#include "../kernels/bias.h"
#include "tenon_backend.h"

namespace {

// Where a value is during a run.
struct Place {
    enum { Scratch, Input, Output, Constant } home = Scratch;
    size_t index = 0; // Of the input or the output, or the offset in the scratch memory.
    const void *constant = nullptr;

    float *in(const TenonRun *run) const {
        switch (home) {
        case Input: return (float *)run->inputs[index];
        case Output: return (float *)run->outputs[index];
        case Constant: return (float *)constant;
        default: return (float *)((char *)run->scratch + index);
        }
    }
};

// `batch` products of an m×k and a k×n matrix.
struct Product {
    Place a, b, bias, result;
    bool has_bias;
    int64_t batch, m, k, n;
};

using Program = std::vector<Product>;

// The operand of a match's Add that is not the product, or null for a product alone.
const TenonValue *bias_of(const TenonGroup *group) {
    return group->pattern ? group->inputs[2] : nullptr;
}

int32_t create(TenonBackendCall *) {
    openblas_set_num_threads(1); // The host's threads share the work out.
    return 0;
}

int32_t patterns(TenonBackendCall *call) {
    const TenonPatternNode nodes[] = {{"MatMul", {}}, {"Add", {TENON_RESULT_OF(0), TENON_CONSTANT}}};
    call->host->add_pattern(call, "matmul_bias", nodes, 2);
    return 0;
}

int32_t check(TenonBackendCall *call, const TenonGroup *group) {
    const TenonNode *node = group->nodes[0];
    if (!tenon_is(node, "MatMul")) return tenon_refuse(call, "%s is no product", node->op);
    if (!tenon_has_only(group, TENON_F32)) return tenon_refuse(call, "only f32 is supported");
    const TenonValue *a = node->inputs[0], *b = node->inputs[1], *bias = bias_of(group);
    if (a->elements == 0 || b->elements == 0 || std::max(a->elements, b->elements) > INT_MAX) {
        return tenon_refuse(call, "an operand is empty, or too large for BLAS");
    }
    bool is_paired = std::equal(a->shape, a->shape + a->rank - 2, b->shape, b->shape + b->rank - 2);
    if (b->rank > 2 && !is_paired) return tenon_refuse(call, "it cannot broadcast a batch");
    if (bias && (bias->rank != 1 || bias->elements != b->shape[b->rank - 1])) {
        return tenon_refuse(call, "the bias is not one number for each column");
    }
    return 0;
}

int32_t compile(TenonBackendCall *call, const TenonRegion *region, TenonExecutable *made) {
    std::vector<Place> places(region->value_count);
    for (size_t at = 0; at < region->input_count; at++) {
        places[region->inputs[at]->id] = {Place::Input, at};
    }
    for (size_t at = 0; at < region->output_count; at++) {
        places[region->outputs[at]->id] = {Place::Output, at};
    }
    auto operand = [&](const TenonValue *value) {
        if (!value->data) return places[value->id];
        return Place{Place::Constant, 0, call->host->keep(call, value)};
    };
    auto program = std::make_unique<Program>();
    for (size_t at = 0; at < region->group_count; at++) {
        const TenonGroup *group = region->groups[at];
        const TenonValue *a = group->inputs[0], *b = group->inputs[1], *bias = bias_of(group);
        const TenonValue *result = group->root->outputs[0];
        if (places[result->id].home == Place::Scratch) {
            places[result->id].index = made->scratch_bytes;
            made->scratch_bytes += result->bytes;
        }
        int64_t k = b->shape[b->rank - 2], n = b->shape[b->rank - 1], batch = b->elements / (k * n);
        program->push_back({operand(a), operand(b), bias ? operand(bias) : Place{},
                            places[result->id], bias != nullptr, batch, a->elements / (batch * k), k, n});
    }
    made->self = program.release();
    return 0;
}

int32_t release(TenonBackendCall *, void *executable) {
    delete static_cast<Program *>(executable);
    return 0;
}

int32_t run(TenonBackendCall *call, const TenonRun *run) {
    for (const Product &p : *static_cast<const Program *>(run->executable)) {
        // Each thread gets a band of rows, unless there are matrices enough for all.
        int64_t threads = call->host->threads, bands = p.batch < threads ? threads : 1;
        tenon::parallel_for(call, p.batch * bands, [&](size_t task) {
            int64_t matrix = task / bands, band = task % bands;
            int64_t first = p.m * band / bands, rows = p.m * (band + 1) / bands - first;
            const float *a = p.a.in(run) + (matrix * p.m + first) * p.k;
            const float *b = p.b.in(run) + matrix * p.k * p.n;
            float *result = p.result.in(run) + (matrix * p.m + first) * p.n;
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, p.n, p.k, 1, a, p.k, b, p.n,
                        0, result, p.n);
            if (p.has_bias) add_bias(result, p.bias.in(run), rows, p.n);
        });
    }
    return 0;
}

} // namespace

TENON_EXPORT_BACKEND(.create = create, .patterns = patterns, .check = check, .compile = compile,
                     .release = release, .run = run)
