#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "operators.h"

namespace {

template <class T> T *data(const TenonTensor &tensor) {
    return tensor.dtype == TENON_ABSENT ? nullptr : static_cast<T *>(tensor.data);
}

int32_t infer_skip_norm(TenonCall *call) {
    const TenonTensor &x = call->inputs[0];
    if (x.rank == 0 || tenon_elements(&x) != tenon_elements(&call->inputs[1])) {
        return tenon_fail(call, "the input and the skip differ");
    }
    for (size_t at = 2; at < 5; at++) {
        const TenonTensor &vector = call->inputs[at];
        if (vector.dtype != TENON_ABSENT && tenon_elements(&vector) != x.shape[x.rank - 1]) {
            return tenon_fail(call, "input %zu is not as long as a row", at);
        }
    }
    for (size_t at : {1, 2}) {
        if (call->outputs[at].dtype != TENON_ABSENT) call->outputs[at].shape[x.rank - 1] = 1;
    }
    return 0;
}

int32_t compute_skip_norm(TenonCall *call) {
    const TenonTensor *in = call->inputs, *out = call->outputs;
    int64_t width = in->shape[in->rank - 1];
    float epsilon = skip_norm_attributes(call).epsilon;
    tenon::parallel_for(call, width ? tenon_elements(in) / width : 0, [&](size_t row) {
        float *y = data<float>(out[0]) + row * width;
        double mean = 0, variance = 0;
        for (int64_t at = 0; at < width; at++) {
            y[at] = data<float>(in[0])[row * width + at] + data<float>(in[1])[row * width + at];
            if (float *bias = data<float>(in[4])) y[at] += bias[at];
            mean += (double)y[at] / width;
        }
        for (int64_t at = 0; at < width; at++) variance += std::pow(y[at] - mean, 2) / width;
        double inverse = 1 / std::sqrt(variance + epsilon);
        if (float *means = data<float>(out[1])) means[row] = mean;
        if (float *inverses = data<float>(out[2])) inverses[row] = inverse;
        if (float *sums = data<float>(out[3])) std::copy(y, y + width, sums + row * width);
        for (int64_t at = 0; at < width; at++) {
            y[at] = (y[at] - mean) * inverse * data<float>(in[2])[at];
            if (float *beta = data<float>(in[3])) y[at] += beta[at];
        }
    });
    return 0;
}

// In the order of their first appearance.
std::vector<float> distinct(const TenonTensor &x) {
    std::vector<float> found;
    for (int64_t at = 0; at < x.shape[0]; at++) {
        float value = data<float>(x)[at];
        if (std::isnan(value)) throw std::domain_error("NaN equals nothing");
        if (!std::count(found.begin(), found.end(), value)) found.push_back(value);
    }
    return found;
}

int32_t infer_unique(TenonCall *call) {
    if (call->inputs[0].rank != 1) return tenon_fail(call, "it takes a vector");
    call->outputs[0].shape[0] = call->outputs[2].shape[0] = distinct(call->inputs[0]).size();
    call->outputs[1].dtype = call->outputs[2].dtype = TENON_I64;
    return 0;
}

int32_t compute_unique(TenonCall *call) {
    std::vector<float> found = distinct(call->inputs[0]);
    int64_t *index = data<int64_t>(call->outputs[1]), *counts = data<int64_t>(call->outputs[2]);
    std::copy(found.begin(), found.end(), data<float>(call->outputs[0]));
    std::fill_n(counts, found.size(), 0);
    for (int64_t at = 0; at < call->inputs[0].shape[0]; at++) {
        index[at] = std::find(found.begin(), found.end(), data<float>(call->inputs[0])[at]) - found.begin();
        counts[index[at]]++;
    }
    return 0;
}

int32_t infer_blend(TenonCall *call) {
    const TenonTensor *in = call->inputs;
    if (tenon_elements(&in[0]) != 1 || tenon_elements(&in[1]) != 1) return tenon_fail(call, "no scalars");
    if (tenon_elements(blend_attributes(call).weights) + 2 < (int64_t)call->input_count) {
        return tenon_fail(call, "there are too few weights");
    }
    int64_t length = *data<int64_t>(in[0]);
    for (size_t at = 2; at < call->input_count; at++) {
        if (length < 0 || tenon_elements(&in[at]) < length) return tenon_fail(call, "a vector is too short");
    }
    for (size_t at = 0; at < call->output_count; at++) {
        TenonTensor &copy = call->outputs[at];
        copy.dtype = TENON_F32, copy.rank = 1, copy.shape[0] = length;
    }
    return 0;
}

int32_t prepare_blend(TenonCall *call) {
    const TenonTensor *weights = blend_attributes(call).weights;
    auto *scaled = new std::vector<float>(data<float>(*weights), data<float>(*weights) + tenon_elements(weights));
    for (float &weight : *scaled) weight *= tenon_elements(&call->inputs[1]) ? *data<float>(call->inputs[1]) : 0;
    call->state = scaled;
    fputs("prepared\n", stderr);
    return 0;
}

int32_t release_blend(TenonCall *call) {
    delete static_cast<std::vector<float> *>(call->state);
    return 0;
}

int32_t compute_blend(TenonCall *call) {
    const auto &weights = *static_cast<std::vector<float> *>(call->state);
    for (int64_t at = 0; at < call->outputs[0].shape[0]; at++) {
        float sum = 0;
        for (size_t vector = 2; vector < call->input_count; vector++) {
            sum += weights[vector - 2] * data<float>(call->inputs[vector])[at];
        }
        for (size_t copy = 0; copy < call->output_count; copy++) data<float>(call->outputs[copy])[at] = sum;
    }
    return 0;
}

} // namespace

SKIP_NORM_EXPORT(.infer_outputs = infer_skip_norm, .compute = compute_skip_norm)
UNIQUE_EXPORT(.infer_outputs = infer_unique, .compute = compute_unique)
BLEND_EXPORT(.infer_outputs = infer_blend, .compute = compute_blend, .prepare = prepare_blend,
             .release = release_blend)
