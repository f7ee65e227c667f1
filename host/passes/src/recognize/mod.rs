//! `recognize`: finds the compound operators that exporters spell out, so that backends can use
//! their own kernels for them.

mod activation;
mod attention;
mod normalization;

use crate::rewrite::Rule;

pub const RULES: &[(&str, Rule)] = &[
    ("gated-activation", activation::gated_activation),
    ("normalization", normalization::normalization),
    ("keras-layer-norm", normalization::keras_layer_norm),
    ("group-normalization", normalization::group_normalization),
    ("normalization-scale", normalization::absorb_scale),
    ("normalization-bias", normalization::absorb_bias),
    ("attention", attention::attention),
];
