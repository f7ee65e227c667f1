//! The extensions `tenon.rewrite` and `tenon.cost`, by which a backend has a say in placement.

use abi_stable::StableAbi;

use super::{ExtensionTable, Graph, Group, Handle, Outcome, ROption, RString};

/// A backend's extension. Its function takes the backend's `this`.
#[repr(C)]
#[derive(StableAbi)]
pub struct Rewrite {
    /// A text graph of ONNX's operators to put in the place of a node or a match, if it wants one. Its
    /// inputs are the operands that come from outside the group, once for each use.
    pub rewrite: unsafe extern "C" fn(&Handle, &Graph, &Group) -> Outcome<ROption<RString>>,
}

impl ExtensionTable for Rewrite {
    const NAME: &'static str = "tenon.rewrite";
}

/// A backend's extension. Its function takes the backend's `this`.
#[repr(C)]
#[derive(StableAbi)]
pub struct Cost {
    /// The time that it expects an accepted group to take, as a multiple of the time on `cpu`.
    pub cost: unsafe extern "C" fn(&Handle, &Graph, &Group) -> Outcome<f32>,
}

impl ExtensionTable for Cost {
    const NAME: &'static str = "tenon.cost";
}
