//! Converts lists of strings between the ABI's types and those that serde knows.

use tenon_plugin_api::abi::{RString, RVec};

pub fn from_abi(texts: &[RString]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

pub fn into_abi(texts: Vec<String>) -> RVec<RString> {
    texts.into_iter().map(Into::into).collect()
}
