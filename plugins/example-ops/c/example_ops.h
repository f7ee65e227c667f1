/* Tenon generated this file from a plugin's manifest. */
#pragma once

#include "tenon_operator.h"

/* tenon.example::GeGlu */
TENON_ENTRY_POINT const TenonOperator *tenon_example_ge_glu(void);

typedef struct {
    int64_t axis;
    const char *approximate;
} TenonExampleGeGluAttributes;

static inline TenonExampleGeGluAttributes tenon_example_ge_glu_attributes(const TenonCall *call) {
    TenonExampleGeGluAttributes attributes = {
        *(const int64_t *)call->attributes[0].items,
        *(const char *const *)call->attributes[1].items,
    };
    return attributes;
}

#define TENON_EXAMPLE_GE_GLU_EXPORT(...) \
    TENON_EXPORT_OPERATOR(tenon_example_ge_glu, \
        "(x: f32 f32, axis: int64, approximate: string) -> (y: f32 f32)", \
        __VA_ARGS__)

/* tenon.example::ChannelNorm */
TENON_ENTRY_POINT const TenonOperator *tenon_example_channel_norm(void);

typedef struct {
    float epsilon;
    bool center;
} TenonExampleChannelNormAttributes;

static inline TenonExampleChannelNormAttributes tenon_example_channel_norm_attributes(const TenonCall *call) {
    TenonExampleChannelNormAttributes attributes = {
        *(const float *)call->attributes[0].items,
        *(const int64_t *)call->attributes[1].items != 0,
    };
    return attributes;
}

#define TENON_EXAMPLE_CHANNEL_NORM_EXPORT(...) \
    TENON_EXPORT_OPERATOR(tenon_example_channel_norm, \
        "(x: f32 f32, scale: f32 f32, epsilon: float, center: bool) -> (y: f32 f32, deviation: f32 f32)", \
        __VA_ARGS__)

/* tenon.example::RankFilter */
TENON_ENTRY_POINT const TenonOperator *tenon_example_rank_filter(void);

typedef struct {
    TenonInts window;
    TenonInts footprint;
    int32_t rank;
    TenonStrings borders;
    float fill;
} TenonExampleRankFilterAttributes;

static inline TenonExampleRankFilterAttributes tenon_example_rank_filter_attributes(const TenonCall *call) {
    TenonExampleRankFilterAttributes attributes = {
        {(const int64_t *)call->attributes[0].items, call->attributes[0].count},
        {(const int64_t *)call->attributes[1].items, call->attributes[1].count},
        (int32_t)*(const int64_t *)call->attributes[2].items,
        {(const char *const *)call->attributes[3].items, call->attributes[3].count},
        *(const float *)call->attributes[4].items,
    };
    return attributes;
}

#define TENON_EXAMPLE_RANK_FILTER_EXPORT(...) \
    TENON_EXPORT_OPERATOR(tenon_example_rank_filter, \
        "(x: f32 f32, window: list(int32), footprint: list(bool), rank: int32, borders: list(string), fill: float) -> (y: f32 f32)", \
        __VA_ARGS__)

/* tenon.example::Polynomial */
TENON_ENTRY_POINT const TenonOperator *tenon_example_polynomial(void);

typedef struct {
    TenonFloats coefficients;
    TenonInts powers;
} TenonExamplePolynomialAttributes;

static inline TenonExamplePolynomialAttributes tenon_example_polynomial_attributes(const TenonCall *call) {
    TenonExamplePolynomialAttributes attributes = {
        {(const float *)call->attributes[0].items, call->attributes[0].count},
        {(const int64_t *)call->attributes[1].items, call->attributes[1].count},
    };
    return attributes;
}

#define TENON_EXAMPLE_POLYNOMIAL_EXPORT(...) \
    TENON_EXPORT_OPERATOR(tenon_example_polynomial, \
        "(x: T f32|f64, coefficients: list(float), powers: list(int64)) -> (y: T f32|f64)", \
        __VA_ARGS__)
