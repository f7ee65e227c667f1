/* The operators that plugin.toml declares. `tenon plugin build` generates this header from it. */
#include "operators.h"

/* Checks the inputs, and sets the outputs' types and shapes. They start as the first input's. */
static int32_t infer_outputs(TenonCall *call) {
    call->outputs[0].dtype = call->inputs[0].dtype;
    return 0;
}

static int32_t compute(TenonCall *call) {
    float factor = scale_scale_attributes(call).factor;
    const float *x = (const float *)call->inputs[0].data;
    float *y = (float *)call->outputs[0].data;
    for (int64_t at = 0, count = tenon_elements(&call->inputs[0]); at < count; at++) {
        y[at] = x[at] * factor;
    }
    return 0;
}

SCALE_SCALE_EXPORT(.infer_outputs = infer_outputs, .compute = compute)
