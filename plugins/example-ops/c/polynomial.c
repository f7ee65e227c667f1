/* Polynomial: the sum of coefficients[i] * x^powers[i], for each element of an f32 or f64 tensor. */
#include "example_ops.h"

static int32_t infer_outputs(TenonCall *call) {
    TenonExamplePolynomialAttributes terms = tenon_example_polynomial_attributes(call);
    if (terms.powers.count != terms.coefficients.count) {
        return tenon_fail(call, "there are %zu coefficients for %zu powers",
                          terms.coefficients.count, terms.powers.count);
    }
    for (size_t term = 0; term < terms.powers.count; term++) {
        if (terms.powers.items[term] < 0) return tenon_fail(call, "a power is negative");
    }
    return 0;
}

/* Each element stands alone, so any layout will do. */
static int32_t infer_layouts(TenonCall *call) {
    tenon_copy_layout(&call->outputs[0], &call->inputs[0]);
    return 0;
}

static double evaluate(const TenonExamplePolynomialAttributes *terms, double x) {
    double sum = 0;
    for (size_t term = 0; term < terms->powers.count; term++) {
        double product = terms->coefficients.items[term], square = x;
        for (int64_t power = terms->powers.items[term]; power > 0; power /= 2) {
            if (power % 2) product *= square;
            square *= square;
        }
        sum += product;
    }
    return sum;
}

static int32_t compute(TenonCall *call) {
    TenonExamplePolynomialAttributes terms = tenon_example_polynomial_attributes(call);
    const TenonTensor *x = &call->inputs[0], *y = &call->outputs[0];
    for (int64_t at = 0, count = tenon_elements(x); at < count; at++) {
        if (x->dtype == TENON_F32) {
            ((float *)y->data)[at] = (float)evaluate(&terms, ((const float *)x->data)[at]);
        } else {
            ((double *)y->data)[at] = evaluate(&terms, ((const double *)x->data)[at]);
        }
    }
    return 0;
}

TENON_EXAMPLE_POLYNOMIAL_EXPORT(.infer_outputs = infer_outputs, .compute = compute,
                                .infer_layouts = infer_layouts)
