//! A manifest's `[[operators]]` tables. `docs/custom-operators.md` gives their format.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;

use serde::Deserialize;
use serde::de::{self, Deserializer};
use tenon_formats::suggest;
use tenon_ir::text::parse_tensor;
use tenon_ops::CustomRule;
use tenon_plugin_api::attrs::AttrValue;
use tenon_plugin_api::kernel::{
    AttrType, Declaration, Input, Port, PortTraits, Scalar, TensorAttr,
};
use tenon_plugin_api::{Attr, Attrs, DType, Error, Result, bail, ensure, error};

use super::Instance;

/// The longest identifier, and the most inputs, outputs and attributes of one operator.
const MAX_NAME_LEN: usize = 128;
const MAX_NAMES: usize = 256;

/// An operator that a manifest declares.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "OperatorTable")]
#[non_exhaustive]
pub struct OperatorSpec {
    /// Its interface.
    pub declaration: Declaration,
    /// What it computes.
    pub description: String,
    /// The values of the attributes that a node may leave out.
    pub defaults: Attrs,
    /// The same computation in ONNX's operators, as a text graph.
    pub decomposition: Option<String>,
    /// Whether a backend that takes the decomposition comes before the kernel.
    pub prefer_decomposition: bool,
    /// Whether its shapes depend on the contents of all its inputs, so that it runs by itself.
    pub data_dependent: bool,
    /// The version of its domain that an exported model imports.
    pub version: NonZero<u32>,
    /// How it is rewritten when its operands are quantised.
    pub quantization: Option<CustomRule>,
    /// Uses that it must accept, for `tenon plugin check` to try.
    pub examples: Vec<Example>,
}

/// One use of an operator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Example {
    /// The shape of each input.
    pub shapes: Vec<Vec<usize>>,
    /// The attributes that differ from the defaults.
    pub attributes: Attrs,
}

/// A table whose keys have not been checked against each other.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OperatorTable {
    domain: String,
    name: String,
    symbol: Option<String>,
    #[serde(default)]
    description: String,
    #[serde(default)]
    types: BTreeMap<String, Vec<String>>,
    inputs: Vec<PortTable>,
    outputs: Vec<PortTable>,
    #[serde(default)]
    attributes: Vec<AttributeTable>,
    decomposition: Option<String>,
    #[serde(default)]
    prefer_decomposition: bool,
    #[serde(default)]
    data_dependent: bool,
    version: Option<NonZero<u32>>,
    quantization: Option<String>,
    #[serde(default)]
    examples: Vec<ExampleTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExampleTable {
    shapes: Vec<Vec<usize>>,
    #[serde(default)]
    attributes: toml::Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PortTable {
    name: String,
    #[serde(rename = "type")]
    ty: String,
    #[serde(default)]
    optional: bool,
    #[serde(default)]
    variadic: bool,
    #[serde(default)]
    decides_shape: bool,
    #[serde(default)]
    prepared: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AttributeTable {
    name: String,
    #[serde(rename = "type")]
    ty: String,
    default: Option<toml::Value>,
}

impl OperatorSpec {
    /// The symbol of an operator whose table gives none: `com.acme` and `RankFilter` give
    /// `com_acme_rank_filter`.
    pub fn default_symbol(domain: &str, name: &str) -> String {
        let mut symbol = format!("{}_", domain.replace('.', "_"));
        let mut previous = '_';
        for letter in name.chars() {
            let starts_word = previous.is_ascii_lowercase() || previous.is_ascii_digit();
            symbol.extend((letter.is_ascii_uppercase() && starts_word).then_some('_'));
            symbol.push(letter);
            previous = letter;
        }
        symbol.to_ascii_lowercase()
    }

    /// The value of each attribute as a call carries it, or what is wrong with those that a node gives.
    pub fn values(&self, given: &Attrs) -> Result<Vec<Attr>> {
        let declared = &self.declaration.attributes;
        let names = || declared.iter().map(|(name, _)| name.as_str());
        if let Some((name, _)) = given.iter().find(|(name, _)| names().all(|it| it != *name)) {
            bail!("attribute `{name}` is not understood: {}", suggest(name, names()));
        }
        let value = |(name, ty): &(String, AttrType)| {
            let value = given.get::<Attr>(name)?.or(self.defaults.get(name)?);
            let value = value.ok_or_else(|| error!("attribute `{name}` ({ty}) is missing"))?;
            carried(*ty, &value).map_err(|why| error!("attribute `{name}` ({ty}): {why}"))
        };
        declared.iter().map(value).collect()
    }

    /// A node's valid attributes with the defaults filled in. A default that is an empty list or a
    /// tensor stays out, because other runtimes tell that from an attribute which is not given.
    pub fn complete(&self, given: &Attrs) -> Attrs {
        let mut attrs = Attrs::new();
        for (name, ty) in &self.declaration.attributes {
            let is_tensor = ty.scalar == Scalar::Tensor;
            let default = self.defaults.get::<Attr>(name).ok().flatten();
            let default = default.filter(|it| !is_tensor && *it != Attr::Ints(Vec::new()));
            if let Some(value) = given.get::<Attr>(name).ok().flatten().or(default) {
                attrs.insert(name, ty.check(&value).unwrap_or(value));
            }
        }
        attrs
    }
}

/// An attribute as a call carries it. Nodes and manifests hold a tensor as text.
fn carried(ty: AttrType, value: &Attr) -> Result<Attr> {
    match (ty.scalar, value) {
        (Scalar::Tensor, Attr::Text(text)) => {
            let tensor = parse_tensor(text)?;
            let spec = &Instance::spec(tensor.ty(), &Default::default());
            Ok(TensorAttr::new(&Input { spec, bytes: tensor.bytes() }).to_attr())
        }
        (Scalar::Tensor, _) => bail!("expected a tensor"),
        _ => ty.check(value),
    }
}

impl TryFrom<OperatorTable> for OperatorSpec {
    type Error = Error;

    fn try_from(table: OperatorTable) -> Result<Self> {
        table.check().map_err(|error| error.context(format_args!("operator {:?}", table.name)))
    }
}

impl OperatorTable {
    fn check(&self) -> Result<OperatorSpec> {
        let Self { domain, name, .. } = self;
        self.check_names()?;
        let symbol = self.symbol.clone();
        let symbol = symbol.unwrap_or_else(|| OperatorSpec::default_symbol(domain, name));
        identifier(&symbol)?;
        let (mut attributes, mut defaults) = (Vec::new(), Attrs::new());
        for AttributeTable { name, ty, default } in &self.attributes {
            let ty: AttrType = ty.parse()?;
            if let Some(default) = default {
                let wrong = || error!("the default of `{name}` must be {ty}, and is {default}");
                defaults.insert(name, attribute(ty, default).ok_or_else(wrong)?);
            }
            attributes.push((name.clone(), ty));
        }
        let (mut inputs, outputs) = (self.ports(&self.inputs)?, self.ports(&self.outputs)?);
        self.check_traits()?;
        inputs.iter_mut().for_each(|port| port.traits.decides_shape |= self.data_dependent);
        let (domain, name) = (domain.clone(), name.clone());
        let declaration = Declaration { domain, name, symbol, inputs, outputs, attributes };
        let examples = self.examples.iter().map(|example| example.check(&declaration));
        Ok(OperatorSpec {
            examples: examples.collect::<Result<_>>()?,
            declaration,
            description: self.description.clone(),
            defaults,
            decomposition: self.decomposition.clone(),
            prefer_decomposition: self.prefer_decomposition,
            data_dependent: self.data_dependent,
            version: self.version.unwrap_or(NonZero::<u32>::MIN),
            quantization: self.quantization.as_deref().map(quant_rule).transpose()?,
        })
    }

    /// Names go into generated C and Python, so each is an identifier.
    fn check_names(&self) -> Result<()> {
        ensure!(!["", "ai.onnx"].contains(&&*self.domain), "it needs a domain that is not ONNX's");
        let domain = self.domain.split('.').try_for_each(identifier);
        domain.map_err(|error| error.context("its domain"))?;
        identifier(&self.name)?;
        for variable in self.types.keys() {
            identifier(variable)?;
            ensure!(DType::from_name(variable).is_none(), "`{variable}` is a type, not a variable");
        }
        let ports = self.inputs.iter().chain(&self.outputs).map(|port| &port.name);
        let mut seen = BTreeSet::new();
        for name in ports.chain(self.attributes.iter().map(|attribute| &attribute.name)) {
            identifier(name)?;
            ensure!(seen.insert(name), "`{name}` names two of its inputs, outputs and attributes");
        }
        ensure!(seen.len() <= MAX_NAMES, "it has over {MAX_NAMES} inputs, outputs and attributes");
        Ok(())
    }

    fn check_traits(&self) -> Result<()> {
        let Self { inputs, outputs, .. } = self;
        for ports in [inputs, outputs] {
            ensure!(
                !ports[0].optional,
                "`{}` comes first, so it cannot be optional",
                ports[0].name
            );
            if let Some(port) = ports.iter().rev().skip(1).find(|port| port.variadic) {
                bail!("`{}` is variadic, so it must come last", port.name);
            }
        }
        if let Some(port) = outputs.iter().find(|port| port.decides_shape || port.prepared) {
            bail!("`{}` is an output, so it neither decides a shape nor is prepared", port.name);
        }
        if let Some(port) = inputs.iter().find(|port| port.variadic && port.prepared) {
            bail!("`{}` is variadic, so it cannot be prepared", port.name);
        }
        let is_fixed = !self.data_dependent && inputs.iter().chain(outputs).all(|it| !it.variadic);
        ensure!(
            is_fixed || self.decomposition.is_none(),
            "a variadic or `data_dependent` operator cannot have a decomposition"
        );
        ensure!(
            !self.prefer_decomposition || self.decomposition.is_some(),
            "it prefers a decomposition, and has none"
        );
        Ok(())
    }

    fn ports(&self, tables: &[PortTable]) -> Result<Vec<Port>> {
        ensure!(!tables.is_empty(), "it needs an input and an output");
        let port = |table @ PortTable { name, ty, .. }: &PortTable| {
            let names = self.types.get(ty).map_or(std::slice::from_ref(ty), Vec::as_slice);
            ensure!(!names.is_empty(), "`{ty}` allows no type");
            let dtypes = names.iter().map(|name| dtype(name)).collect::<Result<BTreeSet<_>>>()?;
            let PortTable { optional, variadic, decides_shape, prepared, .. } = *table;
            let traits = PortTraits { optional, variadic, decides_shape, prepared };
            Ok(Port {
                name: name.clone(),
                variable: ty.clone(),
                dtypes: Vec::from_iter(dtypes),
                traits,
            })
        };
        tables.iter().map(port).collect()
    }
}

impl ExampleTable {
    fn check(
        &self,
        Declaration { inputs, attributes: declared, .. }: &Declaration,
    ) -> Result<Example> {
        let (given, wanted) = (self.shapes.len(), inputs.len());
        let fits = given == wanted
            || inputs.get(given..).is_some_and(|rest| rest.iter().all(|port| port.traits.optional))
            || given > wanted && inputs[wanted - 1].traits.variadic;
        ensure!(fits, "an example has {given} shapes for {wanted} inputs");
        let mut attributes = Attrs::new();
        for (name, value) in &self.attributes {
            let Some(&(_, ty)) = declared.iter().find(|(it, _)| it == name) else {
                let nearest = suggest(name, declared.iter().map(|(name, _)| name.as_str()));
                bail!("an example has the unknown attribute `{name}`: {nearest}");
            };
            let wrong = || error!("an example's `{name}` must be {ty}, and is {value}");
            attributes.insert(name, attribute(ty, value).ok_or_else(wrong)?);
        }
        Ok(Example { shapes: self.shapes.clone(), attributes })
    }
}

fn quant_rule(name: &str) -> Result<CustomRule> {
    match &*name.to_ascii_lowercase() {
        "selects" => Ok(CustomRule::Selects),
        "elementwise" => Ok(CustomRule::Elementwise),
        _ => bail!("`quantization` is `{name}`, not `selects` or `elementwise`"),
    }
}

fn dtype(name: &str) -> Result<DType> {
    DType::from_name(&name.to_ascii_lowercase())
        .ok_or_else(|| error!("`{name}` is neither a key of `types` nor one of {:?}", DType::ALL))
}

fn identifier(name: &str) -> Result<()> {
    ensure!(
        name.len() <= MAX_NAME_LEN
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "{name:?} is not a name: use up to {MAX_NAME_LEN} letters, digits and `_`, starting with \
         a letter"
    );
    Ok(())
}

fn attribute(ty: AttrType, value: &toml::Value) -> Option<Attr> {
    let items = if ty.is_list { value.as_array()? } else { std::slice::from_ref(value) }.iter();
    let float = |item: &toml::Value| {
        let wide = item.as_float().or(item.as_integer().map(|whole| whole as f64))?;
        Some(wide as f32).filter(|narrow| narrow.is_finite() == wide.is_finite())
    };
    let list = match ty.scalar {
        Scalar::Bool => {
            Attr::Ints(items.map(|item| item.as_bool().map(i64::from)).collect::<Option<_>>()?)
        }
        Scalar::Int32 | Scalar::Int64 => {
            Attr::Ints(items.map(toml::Value::as_integer).collect::<Option<_>>()?)
        }
        Scalar::Float => Attr::Floats(items.map(float).collect::<Option<_>>()?),
        Scalar::String | Scalar::Tensor => {
            Attr::Texts(items.map(|item| item.as_str().map(String::from)).collect::<Option<_>>()?)
        }
    };
    let value = match list {
        Attr::Ints(items) if !ty.is_list => Attr::Int(items[0]),
        Attr::Floats(items) if !ty.is_list => Attr::Float(items[0]),
        Attr::Texts(mut items) if !ty.is_list => Attr::Text(items.remove(0)),
        list => list,
    };
    carried(ty, &value).ok().map(|_| value)
}

/// Reads all the tables, no two of which may share a name or a symbol.
pub fn operator_specs<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<OperatorSpec>, D::Error> {
    let specs = Vec::<OperatorSpec>::deserialize(from)?;
    let mut seen = BTreeSet::new();
    for OperatorSpec { declaration, .. } in &specs {
        for name in [declaration.qualified_name(), declaration.symbol.to_lowercase()] {
            if let Some(name) = seen.replace(name) {
                return Err(de::Error::custom(format_args!("two operators are called `{name}`")));
            }
        }
    }
    Ok(specs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Manifest;

    const SCALE: &str = "[plugin]\nname = 'a'\nversion = '1.0.0'\nkind = 'operators'\nabi = '1'
        [[operators]]
        domain = 'com.acme'
        name = 'Scale2D'
        types = { T = ['f32', 'F64'] }
        inputs = [{ name = 'x', type = 'T' }]
        outputs = [{ name = 'y', type = 'T' }]
        attributes = [{ name = 'k', type = 'list(int32)', default = [2] }]\n";

    #[test]
    fn a_table_gives_a_declaration() {
        let spec = &Manifest::parse(SCALE, "m.toml").unwrap().operators[0];
        assert_eq!(spec.declaration.symbol, "com_acme_scale2_d");
        let signature = "(x: T f32|f64, k: list(int32)) -> (y: T f32|f64)";
        assert_eq!(spec.declaration.signature(), signature);
        assert_eq!(spec.complete(&Attrs::new()), Attrs::new().with("k", vec![2]));
    }

    #[test]
    fn a_fault_gives_its_line_and_cause() {
        let twice = format!("[2] }}]\n{}", &SCALE[SCALE.find("[[").unwrap()..]);
        for (right, wrong, expected) in [
            ("com.acme", "ai.onnx", "it needs a domain that is not ONNX's"),
            ("com.acme", "com..acme", "its domain: \"\" is not a name"),
            ("'x'", "'x); exit('", "\"x); exit(\" is not a name"),
            ("'y'", "'k'", "`k` names two of"),
            ("'F64'", "'double'", "`double` is neither a key of `types` nor one of [f32,"),
            ("{ name = 'x', type = 'T' }", "", "it needs an input and an output"),
            ("list(int32)", "ints", "`ints` is not an attribute's type"),
            ("[2]", "2", "the default of `k` must be list(int32), and is 2"),
            ("[2]", "[3000000000]", "must be list(int32), and is [3000000000]"),
            ("[2] }]", "[2] }]\nexamples = [{ shapes = [] }]", "an example has 0 shapes for 1"),
            ("'x', ", "'x', optional = true, ", "`x` comes first, so it cannot be optional"),
            ("'y', ", "'y', prepared = true, ", "`y` is an output, so it neither"),
            ("list(int32)', default = [2]", "tensor', default = 'f32[2] = [1]'", "must be tensor"),
            ("default", "defualt", "unknown key `defualt`: did you mean `default`?"),
            ("[2] }]\n", &twice, "two operators are called `com.acme::Scale2D`"),
        ] {
            let fault = Manifest::parse(&SCALE.replace(right, wrong), "m.toml").unwrap_err();
            let fault = fault.to_string();
            assert!(fault.starts_with("m.toml, line ") && fault.contains(expected), "{fault}");
        }
    }
}
