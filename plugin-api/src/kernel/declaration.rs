//! What a manifest says of a custom operator's interface.

use std::fmt;
use std::str::FromStr;

use super::{Spec, TensorAttr};
use crate::attrs::AttrValue;
use crate::{Attr, DType, Error, Result, bail, ensure, error};

/// The interface of a custom operator. The host has checked that its names are C identifiers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// Its ONNX domain: identifiers, joined by `.`.
    pub domain: String,
    /// Its name in that domain.
    pub name: String,
    /// The function of its library that returns its table.
    pub symbol: String,
    /// At least one.
    pub inputs: Vec<Port>,
    /// At least one.
    pub outputs: Vec<Port>,
    /// The name and type of each attribute, in the order that calls list them.
    pub attributes: Vec<(String, AttrType)>,
}

/// An input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// Its name.
    pub name: String,
    /// A type variable or an element type's name. Ports with the same one have the same type.
    pub variable: String,
    /// The element types that it may have.
    pub dtypes: Vec<DType>,
    /// How it differs from one tensor that only the kernel reads.
    pub traits: PortTraits,
}

/// The manifest's flags of an input or output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortTraits {
    /// A node may leave it out.
    pub optional: bool,
    /// It stands for all the remaining tensors of a node.
    pub variadic: bool,
    /// `infer_outputs` reads its contents.
    pub decides_shape: bool,
    /// `prepare` reads its contents.
    pub prepared: bool,
}

impl Port {
    /// The port that a position in a call's list belongs to.
    pub fn at(ports: &[Self], position: usize) -> &Self {
        &ports[position.min(ports.len() - 1)]
    }
}

impl Declaration {
    /// The operator as nodes name it: `domain::name`.
    pub fn qualified_name(&self) -> String {
        format!("{}::{}", self.domain, self.name)
    }

    /// All that a kernel in C assumes of a call, as text.
    pub fn signature(&self) -> String {
        let ports = |ports: &[Port]| ports.iter().map(Port::to_string).collect::<Vec<_>>();
        let attributes = self.attributes.iter().map(|(name, ty)| format!("{name}: {ty}"));
        let arguments: Vec<_> = ports(&self.inputs).into_iter().chain(attributes).collect();
        format!("({}) -> ({})", arguments.join(", "), ports(&self.outputs).join(", "))
    }

    /// Whether it has only what generated code can call: single tensors that are always there and
    /// that only the kernel reads, and no attribute that is a tensor.
    pub fn is_plain(&self) -> bool {
        self.inputs.iter().chain(&self.outputs).all(|port| port.traits == PortTraits::default())
            && self.attributes.iter().all(|(_, ty)| ty.scalar != Scalar::Tensor)
    }

    /// Checks the element types of a call's inputs, and of as many outputs as are given.
    pub fn check_dtypes(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<()> {
        let lists = [(&self.inputs, inputs), (&self.outputs, outputs)].into_iter();
        let ports = lists.flat_map(|(ports, specs)| {
            let present = specs.iter().enumerate().filter(|(_, spec)| !spec.is_absent());
            present.map(|(position, spec)| (Port::at(ports, position), &spec.dtype))
        });
        let ports: Vec<_> = ports.collect();
        for (Port { name, variable, dtypes: allowed, .. }, dtype) in &ports {
            ensure!(allowed.contains(dtype), "`{name}` is {dtype}, and must be one of {allowed:?}");
            let first = ports.iter().find(|(port, _)| port.variable == *variable);
            if let Some((other, bound)) = first.filter(|(_, bound)| bound != dtype) {
                bail!("`{name}` is {dtype}, and must be {bound} as `{}` is", other.name);
            }
        }
        Ok(())
    }
}

/// Writes `x: T f32|f64`, and then any traits.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let dtypes: Vec<_> = self.dtypes.iter().map(|dtype| dtype.name()).collect();
        write!(f, "{}: {} {}", self.name, self.variable, dtypes.join("|"))?;
        let PortTraits { optional, variadic, decides_shape, prepared } = self.traits;
        let names = ["optional", "variadic", "decides_shape", "prepared"].into_iter();
        let traits = names.zip([optional, variadic, decides_shape, prepared]);
        traits.filter(|(_, holds)| *holds).try_for_each(|(name, _)| write!(f, " {name}"))
    }
}

/// Reads one that has no traits.
impl FromStr for Port {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let port = text.split_once(": ").and_then(|(name, rest)| {
            let (variable, dtypes) = rest.split_once(' ')?;
            let dtypes = dtypes.split('|').filter_map(DType::from_name).collect();
            Some(Self {
                name: name.into(),
                variable: variable.into(),
                dtypes,
                traits: PortTraits::default(),
            })
        });
        port.ok_or_else(|| error!("`{text}` is not an input or output"))
    }
}

/// The type of an attribute, which is written `float` or `list(float)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttrType {
    /// The type of its value or items.
    pub scalar: Scalar,
    /// Whether it is a list.
    pub is_list: bool,
}

/// The type of an attribute's value or items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    /// 0 or 1.
    Bool,
    /// An integer that fits 32 bits.
    Int32,
    /// An integer.
    Int64,
    /// An f32.
    Float,
    /// Text with no zero byte.
    String,
    /// A [`TensorAttr`], of which there are no lists.
    Tensor,
}

impl Scalar {
    const ALL: [Self; 6] =
        [Self::Bool, Self::Int32, Self::Int64, Self::Float, Self::String, Self::Tensor];

    fn name(self) -> &'static str {
        ["bool", "int32", "int64", "float", "string", "tensor"][self as usize]
    }
}

impl AttrType {
    /// The value as a call carries it, or why it is not of this type.
    pub fn check(self, value: &Attr) -> Result<Attr> {
        fn read<T: AttrValue>(value: &Attr) -> Result<Attr> {
            Ok(T::from_attr(value)?.to_attr())
        }
        let value = match (self.scalar, self.is_list) {
            (Scalar::Bool, false) => read::<bool>(value),
            (Scalar::Bool, true) => read::<Vec<bool>>(value),
            (Scalar::Int32, false) => read::<i32>(value),
            (Scalar::Int32, true) => read::<Vec<i32>>(value),
            (Scalar::Int64, false) => read::<i64>(value),
            (Scalar::Int64, true) => read::<Vec<i64>>(value),
            (Scalar::Float, false) => read::<f32>(value),
            (Scalar::Float, true) => read::<Vec<f32>>(value),
            (Scalar::String, false) => read::<String>(value),
            (Scalar::String, true) => read::<Vec<String>>(value),
            (Scalar::Tensor, _) => read::<TensorAttr>(value),
        }?;
        let has_zero = match &value {
            Attr::Text(text) => text.contains('\0'),
            Attr::Texts(texts) => texts.iter().any(|text| text.contains('\0')),
            _ => false,
        };
        ensure!(!has_zero, "a string cannot hold a zero byte");
        Ok(value)
    }
}

impl fmt::Display for AttrType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.scalar.name();
        if self.is_list { write!(f, "list({name})") } else { f.write_str(name) }
    }
}

impl FromStr for AttrType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let item = text.strip_prefix("list(").and_then(|rest| rest.strip_suffix(')'));
        match Scalar::ALL.into_iter().find(|scalar| scalar.name() == item.unwrap_or(text)) {
            Some(Scalar::Tensor) if item.is_some() => bail!("there are no lists of tensors"),
            Some(scalar) => Ok(Self { scalar, is_list: item.is_some() }),
            None => bail!(
                "`{text}` is not an attribute's type: use `{}`, or a list such as `list(float)`",
                Scalar::ALL.map(Scalar::name).join("`, `")
            ),
        }
    }
}
