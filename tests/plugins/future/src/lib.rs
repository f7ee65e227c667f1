//! A library whose header says that it was built for ABI 2, which the host must refuse.
#![allow(missing_docs, reason = "abi_stable generates public items")]

use abi_stable::library::RootModule;
use abi_stable::prefix_type::PrefixTypeTrait;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = PluginRef)))]
pub struct Plugin {
    #[sabi(last_prefix_field)]
    pub something_new: u32,
}

impl RootModule for PluginRef {
    declare_root_module_statics! {PluginRef}
    const BASE_NAME: &'static str = "tenon_plugin";
    const NAME: &'static str = "tenon_plugin";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

#[abi_stable::export_root_module]
fn root_module() -> PluginRef {
    Plugin { something_new: 0 }.leak_into_prefix()
}
