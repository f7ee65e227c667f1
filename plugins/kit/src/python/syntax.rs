//! Small Python expressions that every framework's generators need.

use std::fmt::Display;

use tenon_plugin_api::DType;
use tenon_plugin_api::sdk::Value;

use crate::source::{Language, Literal};

/// A number, a flag, a text or a list of them.
pub fn literal<T: Literal + ?Sized>(value: &T) -> String {
    Language::Python.literal(value)
}

/// A list of expressions.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", joined(items))
}

/// A tuple of expressions.
pub fn tuple<T: Display>(items: &[T]) -> String {
    format!("({}{})", joined(items), if items.len() == 1 { "," } else { "" })
}

pub(super) fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// ONNX's pads, which are all the starts and then all the ends, as a pair for each axis.
pub fn pad_pairs<T: Clone>(pads: &[T]) -> Vec<[T; 2]> {
    let (starts, ends) = pads.split_at(pads.len() / 2);
    starts.iter().zip(ends).map(|(start, end)| [start.clone(), end.clone()]).collect()
}

/// The Python number that a constant of rank 0 holds, if its type is one that models compute in.
pub fn scalar(value: Value) -> Option<String> {
    match value.dtype() {
        _ if value.rank() > 0 => None,
        DType::F32 => Some(literal(&value.to_vec::<f32>().ok()?[0])),
        DType::I64 => Some(literal(&value.to_vec::<i64>().ok()?[0])),
        _ => None,
    }
}
