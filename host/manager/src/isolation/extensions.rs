//! The proxies for an isolated backend's small extensions, and the lookup of all of them.
#![allow(unsafe_code)]

use std::sync::Arc;

use tenon_plugin_api::abi::sizes::Sizes;
use tenon_plugin_api::abi::{
    self, Blob, Cost, Extension, ExtensionTable, Fingerprint, Graph, Group,
};
use tenon_plugin_api::abi::{Handle, Load, Outcome, ROption, RStr, RString, Rewrite, guard};

use super::backend::{Recipe, Remote, entry_points, executable};
use super::graph::excerpt;
use super::protocol::BackendRequest;
use super::sizes::SIZES;

/// An extension's table holds addresses, which mean nothing in another process. So only those with
/// a proxy are offered.
pub unsafe extern "C" fn extension(this: &Handle, name: RStr) -> ROption<Extension> {
    // SAFETY: the host passes the `this` of the table that holds this function.
    let remote = unsafe { this.get::<Arc<Remote>>() };
    let proxy = match name.as_str() {
        Sizes::NAME => Extension::new(&SIZES),
        Rewrite::NAME => Extension::new(&Rewrite { rewrite }),
        Cost::NAME => Extension::new(&Cost { cost }),
        Load::NAME => Extension::new(&Load { fingerprint, load }),
        _ => return ROption::RNone,
    };
    let ask = || Ok(remote.child()?.process.ask(BackendRequest::Offers(name.to_string()))?);
    guard(ask).unwrap_or(false).then_some(proxy).into()
}

entry_points! {
    Arc<Remote>;

    fn rewrite(remote, graph: &Graph, group: &Group) -> ROption<RString> {
        let (graph, _) = excerpt(graph, group);
        let text: Option<String> = remote.child()?.show(&graph, BackendRequest::Rewrite)?.body;
        Ok(text.map(RString::from).into())
    }

    fn cost(remote, graph: &Graph, group: &Group) -> f32 {
        Ok(remote.child()?.show(&excerpt(graph, group).0, BackendRequest::Cost)?.body)
    }

    fn fingerprint(remote) -> Fingerprint {
        let (text, is_code) = remote.child()?.process.ask(BackendRequest::Fingerprint)?;
        Ok(Fingerprint { text, is_code })
    }

    fn load(remote, region: &Graph, saved: &Blob) -> abi::Executable {
        executable(remote, Recipe::Compile(region.clone(), Some(saved.clone())))
    }
}
