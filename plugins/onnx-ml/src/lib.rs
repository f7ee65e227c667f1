//! The operators of ONNX's domain `ai.onnx.ml`: trees, linear models, support vector machines and
//! their preprocessing.
//!
//! Converters are tested against ONNX Runtime, so these follow its conventions for binary
//! classifiers and for single scores, even where the schema reads otherwise.
#![deny(unsafe_code)]

mod attributes;
mod batch;
mod binarizer;
mod blocks;
mod feature_extractor;
mod forest;
mod imputer;
mod linear_classifier;
mod linear_regressor;
mod matrix;
mod normalizer;
mod number;
mod prepared;
mod scaler;
mod svm_classifier;
mod svm_kernel;
mod svm_probability;
mod svm_regressor;
mod transform;
mod tree_classifier;
mod tree_ensemble;
mod tree_graph;
mod tree_lowering;
mod tree_node;
mod tree_regressor;
mod tree_tables;

use tenon_plugin_api::export_operator;

use crate::binarizer::Binarizer;
use crate::feature_extractor::ArrayFeatureExtractor;
use crate::imputer::Imputer;
use crate::linear_classifier::LinearClassifier;
use crate::linear_regressor::LinearRegressor;
use crate::normalizer::Normalizer;
use crate::prepared::Prepared;
use crate::scaler::Scaler;
use crate::svm_classifier::SvmClassifier;
use crate::svm_regressor::SvmRegressor;
use crate::tree_classifier::TreeClassifier;
use crate::tree_ensemble::TreeEnsemble;
use crate::tree_regressor::TreeRegressor;

export_operator!(ai_onnx_ml_array_feature_extractor, ArrayFeatureExtractor);
export_operator!(ai_onnx_ml_binarizer, Binarizer);
export_operator!(ai_onnx_ml_imputer, Prepared<Imputer>, prepared);
export_operator!(ai_onnx_ml_linear_classifier, Prepared<LinearClassifier>, prepared);
export_operator!(ai_onnx_ml_linear_regressor, Prepared<LinearRegressor>, prepared);
export_operator!(ai_onnx_ml_normalizer, Normalizer);
export_operator!(ai_onnx_ml_scaler, Prepared<Scaler>, prepared);
export_operator!(ai_onnx_ml_svm_classifier, Prepared<SvmClassifier>, prepared);
export_operator!(ai_onnx_ml_svm_regressor, Prepared<SvmRegressor>, prepared);
export_operator!(ai_onnx_ml_tree_ensemble, Prepared<TreeEnsemble>, prepared);
export_operator!(ai_onnx_ml_tree_ensemble_classifier, Prepared<TreeClassifier>, prepared);
export_operator!(ai_onnx_ml_tree_ensemble_regressor, Prepared<TreeRegressor>, prepared);
