/* Tenon generated this file from a plugin's manifest. */
#pragma once

#include "tenon_operator.h"

/* com.microsoft::SkipLayerNormalization */
TENON_ENTRY_POINT const TenonOperator *skip_norm(void);

typedef struct {
    float epsilon;
} SkipNormAttributes;

static inline SkipNormAttributes skip_norm_attributes(const TenonCall *call) {
    SkipNormAttributes attributes = {
        *(const float *)call->attributes[0].items,
    };
    return attributes;
}

#define SKIP_NORM_EXPORT(...) \
    TENON_EXPORT_OPERATOR(skip_norm, \
        "(x: f32 f32, skip: f32 f32, gamma: f32 f32, beta: f32 f32 optional, bias: f32 f32 optional, epsilon: float) -> (y: f32 f32, mean: f32 f32 optional, inverse_deviation: f32 f32 optional, sum: f32 f32 optional)", \
        __VA_ARGS__)

/* com.microsoft::Unique */
TENON_ENTRY_POINT const TenonOperator *unique(void);

#define UNIQUE_EXPORT(...) \
    TENON_EXPORT_OPERATOR(unique, \
        "(x: f32 f32 decides_shape) -> (y: f32 f32, index: i64 i64, counts: i64 i64)", \
        __VA_ARGS__)

/* test::Blend */
TENON_ENTRY_POINT const TenonOperator *blend(void);

typedef struct {
    const TenonTensor *weights;
} BlendAttributes;

static inline BlendAttributes blend_attributes(const TenonCall *call) {
    BlendAttributes attributes = {
        (const TenonTensor *)call->attributes[0].items,
    };
    return attributes;
}

#define BLEND_EXPORT(...) \
    TENON_EXPORT_OPERATOR(blend, \
        "(length: i64 i64 decides_shape, scale: f32 f32 prepared, vectors: f32 f32 variadic, weights: tensor) -> (copies: f32 f32 variadic)", \
        __VA_ARGS__)
