//! Sizes that are left free, so that one plan serves many runs.
//!
//! A [`Size`] is an expression over a stage's [`Symbols`], with its value in the run that is being
//! planned: the *hint*. A question about it is answered from the hint, and leaves a *guard*. The plan
//! then holds for all values of the symbols that pass the guards.
//!
//! ```
//! use tenon_plugin_api::sizes::Symbols;
//!
//! let symbols = Symbols::new();
//! let length = symbols.add("length", 20);
//! assert!((&length * 2).at_most(512));
//! assert!(symbols.admit(&[256]));
//! assert_eq!(symbols.broken_guard(&[300]).unwrap(), "length <= 256");
//! ```

mod expression;
mod guard;
mod notation;
mod size;
mod symbols;
#[cfg(test)]
mod tests;

pub use notation::Notation;
pub use size::Size;
pub use symbols::Symbols;
