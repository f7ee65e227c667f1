/* Tenon generated this file from a plugin's manifest. */
#pragma once

#include "tenon_operator.h"

/* scale::Scale */
TENON_ENTRY_POINT const TenonOperator *scale_scale(void);

typedef struct {
    float factor;
} ScaleScaleAttributes;

static inline ScaleScaleAttributes scale_scale_attributes(const TenonCall *call) {
    ScaleScaleAttributes attributes = {
        *(const float *)call->attributes[0].items,
    };
    return attributes;
}

#define SCALE_SCALE_EXPORT(...) \
    TENON_EXPORT_OPERATOR(scale_scale, \
        "(x: f32 f32, factor: float) -> (y: f32 f32)", \
        __VA_ARGS__)
