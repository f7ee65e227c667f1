//! What a Tenon plugin is written against.
//!
//! - [`sdk`] is the safe interface: implement [`sdk::Backend`] and call [`export_backend!`].
//! - [`kernel`] is for custom operators: implement [`kernel::Kernel`] and call [`export_operator!`].
//! - [`ops`] is the operator vocabulary: one typed struct for each core operator.
//! - [`sizes`] is for a backend that handles a region once for all its sizes.
//! - `testing`, with the feature of that name, runs graphs on a plugin from its own `cargo test`.
//! - [`abi`] is the frozen binary interface underneath, which plugin authors need not read.
//!
//! ```
//! use tenon_plugin_api::sdk::{Backend, Group};
//! use tenon_plugin_api::{DType, Result, ensure, export_backend, ops};
//!
//! struct OnlyRelu;
//!
//! impl Backend for OnlyRelu {
//!     fn check(&self, group: Group) -> Result<()> {
//!         let node = group.root();
//!         node.decode::<ops::Relu>()?;
//!         ensure!(node.input(0).dtype() == DType::F32, "only f32 is supported");
//!         Ok(())
//!     }
//! }
//!
//! export_backend!(|_config, _host| Ok(OnlyRelu));
//! ```

pub mod abi;
pub mod attrs;
mod dtype;
mod error;
pub mod kernel;
mod layout;
pub mod memory;
pub mod ops;
pub mod sdk;
pub mod sizes;
#[cfg(feature = "testing")]
pub mod testing;

pub use attrs::{Attr, Attrs};
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use layout::Layout;
pub use ops::Operator;

/// The major version of the ABI, which a manifest gives as `abi`.
pub const ABI_VERSION: &str = "1";

#[doc(hidden)]
pub mod __private {
    pub use {abi_stable, inventory};
}
