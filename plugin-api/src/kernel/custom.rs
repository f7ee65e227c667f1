//! How a custom operator's definition reaches a backend: as attributes of the node.
//!
//! Their names have a dot, which no declared attribute's has, so a model cannot supply them.

use std::path::PathBuf;

use super::{AttrType, Declaration, Port};
use crate::sdk::Node;
use crate::{Attr, Attrs, Result, ensure, error};

/// A node of a custom operator, as a backend sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Custom {
    /// The operator's interface.
    pub declaration: Declaration,
    /// The absolute path of the library that exports it.
    pub library: PathBuf,
    /// The value of each of the declaration's attributes.
    pub values: Vec<Attr>,
    /// The default of each, if it has one.
    pub defaults: Vec<Option<Attr>>,
}

impl Custom {
    /// Whether a node's operator comes from a plugin.
    pub fn is(node: Node) -> bool {
        node.op().contains("::")
    }

    /// Decodes a node. Fails if its operator is a core one, or if only the host can call its kernel.
    /// The node then has just its own attributes.
    pub fn of(node: Node) -> Result<Self> {
        let names = node.op().split_once("::");
        let (domain, name) = names.ok_or_else(|| error!("{} is not custom", node.op()))?;
        let attrs = node.attrs()?;
        let is_offered = attrs.iter().any(|(name, _)| name == "tenon.library");
        ensure!(is_offered, "only Tenon itself can call this operator's kernel");
        let texts = |key| attrs.require::<Vec<String>>(key);
        let ports = |key| texts(key)?.iter().map(|port| port.parse()).collect::<Result<_>>();
        let types = texts("tenon.attribute_types")?;
        let types = types.iter().map(|ty| ty.parse()).collect::<Result<Vec<AttrType>>>()?;
        let names = texts("tenon.attributes")?;
        let values = names.iter().zip(&types).map(|(name, ty)| ty.check(&attrs.require(name)?));
        let defaults = names.iter().map(|name| attrs.get(&format!("tenon.default.{name}")));
        Ok(Self {
            defaults: defaults.collect::<Result<_>>()?,
            library: attrs.require::<String>("tenon.library")?.into(),
            values: values.collect::<Result<_>>()?,
            declaration: Declaration {
                domain: domain.into(),
                name: name.into(),
                symbol: attrs.require("tenon.symbol")?,
                inputs: ports("tenon.inputs")?,
                outputs: ports("tenon.outputs")?,
                attributes: names.into_iter().zip(types).collect(),
            },
        })
    }

    /// The attributes from which [`of`](Self::of) reads this.
    pub fn to_attrs(&self) -> Attrs {
        let Declaration { symbol, inputs, outputs, attributes, .. } = &self.declaration;
        let ports = |ports: &[Port]| Attr::Texts(ports.iter().map(Port::to_string).collect());
        let (names, types): (Vec<_>, Vec<_>) =
            attributes.iter().map(|(name, ty)| (name.clone(), ty.to_string())).unzip();
        let mut attrs = Attrs::new();
        for ((name, value), default) in names.iter().zip(&self.values).zip(&self.defaults) {
            attrs.insert(name, value.clone());
            if let Some(default) = default {
                attrs.insert(&format!("tenon.default.{name}"), default.clone());
            }
        }
        attrs
            .with("tenon.library", self.library.to_string_lossy().into_owned())
            .with("tenon.symbol", symbol.clone())
            .with("tenon.inputs", ports(inputs))
            .with("tenon.outputs", ports(outputs))
            .with("tenon.attributes", names)
            .with("tenon.attribute_types", types)
    }
}
