//! Turns a plugin description of TVM's MSC into a manifest's `[[operators]]` tables.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tenon_plugin_api::kernel::{AttrType, Scalar};
use tenon_plugin_api::{DType, Result, ensure, error};
use toml::Value;

/// What a description gives.
#[derive(Default)]
pub struct Ported {
    /// The tables, as TOML.
    pub tables: String,
    /// For each operator, whether it needs scratch memory.
    pub has_buffers: Vec<bool>,
    /// Each function that is left to port.
    pub to_do: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Operator {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    #[serde(default)]
    buffers: Vec<Tensor>,
    #[serde(default)]
    attrs: Vec<Attribute>,
    #[serde(default)]
    support_dtypes: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    externs: BTreeMap<String, Extern>,
    #[serde(default)]
    describe: String,
    #[serde(default, rename = "name")]
    _name: IgnoredAny,
    #[serde(default, rename = "version")]
    _version: IgnoredAny,
    #[serde(default, rename = "options")]
    _options: IgnoredAny,
}

#[derive(Deserialize)]
struct Tensor {
    name: String,
    dtype: String,
    ndim: Option<i64>,
}

#[derive(Deserialize)]
struct Attribute {
    name: String,
    #[serde(rename = "type")]
    ty: String,
    #[serde(default)]
    default_value: String,
}

#[derive(Deserialize)]
struct Extern {
    name: String,
    source: Option<String>,
    header: Option<String>,
    lib: Option<String>,
}

/// Converts a description, whose operators get the ONNX domain `domain`.
pub fn convert(json: &str, domain: &str) -> Result<Ported> {
    let operators: BTreeMap<String, Operator> =
        serde_json::from_str(json.trim_start_matches('\u{feff}'))?;
    ensure!(!operators.is_empty(), "it describes no operator");
    let mut ported = Ported::default();
    for (name, operator) in &operators {
        let table = operator.table(domain, name);
        ported.tables +=
            &table.map_err(|error| error.context(format_args!("operator {name:?}")))?;
        ported.has_buffers.push(!operator.buffers.is_empty());
        ported.to_do.extend(operator.left_to_port().iter().map(|work| format!("{name}: {work}")));
    }
    Ok(ported)
}

impl Operator {
    fn table(&self, domain: &str, name: &str) -> Result<String> {
        let mut types = toml::Table::new();
        for (variable, names) in &self.support_dtypes {
            let names = names.iter().map(|name| Ok(dtype(name)?.name()));
            types.insert(variable.clone(), names.collect::<Result<Vec<_>>>()?.into());
        }
        let port = |Tensor { name, dtype: ty, .. }: &Tensor| {
            let ty = if types.contains_key(ty) { ty } else { dtype(ty)?.name() };
            Ok(Value::from(BTreeMap::from([("name", name.as_str()), ("type", ty)])))
        };
        let ports = |tensors: &[Tensor]| tensors.iter().map(port).collect::<Result<Vec<_>>>();
        let attributes = self.attrs.iter().map(Attribute::table).collect::<Result<Vec<_>>>()?;
        let mut text = String::from("\n[[operators]]\n");
        let keys: [(_, Value); 7] = [
            ("domain", domain.into()),
            ("name", name.into()),
            ("description", self.describe.as_str().into()),
            ("types", types.clone().into()),
            ("inputs", ports(&self.inputs)?.into()),
            ("outputs", ports(&self.outputs)?.into()),
            ("attributes", attributes.into()),
        ];
        keys.iter().try_for_each(|(key, value)| writeln!(text, "{key} = {value}"))?;
        Ok(text)
    }

    fn left_to_port(&self) -> Vec<String> {
        let counterparts = [
            ("infer_output", "infer_outputs", true),
            ("cpu_compute", "compute", true),
            ("infer_buffer", "infer_scratch", !self.buffers.is_empty()),
            ("infer_layout", "infer_layouts", false),
            ("cuda_compute", "compute_cuda", false),
        ];
        let mut work = Vec::new();
        for (theirs, ours, is_needed) in counterparts {
            match self.externs.get(theirs) {
                Some(function) => work.push(format!("port {} to `{ours}`", function.place())),
                None if is_needed => work.push(format!("write `{ours}`")),
                None => {}
            }
        }
        let others = self.externs.iter().filter(|it| counterparts.iter().all(|c| c.0 != it.0));
        work.extend(others.map(|(role, it)| format!("{} ({role}) has no counterpart", it.place())));
        let ranks =
            self.inputs.iter().filter_map(|it| Some((&it.name, it.ndim.filter(|&n| n >= 0)?)));
        work.extend(
            ranks.map(|(it, rank)| format!("check in `infer_outputs` that `{it}` has {rank} axes")),
        );
        work
    }
}

impl Extern {
    fn place(&self) -> String {
        let mut files = [&self.source, &self.header, &self.lib].into_iter().flatten();
        let file = files.find(|file| !file.is_empty()).map(|file| format!(" in {file}"));
        format!("`{}`{}", self.name, file.unwrap_or_default())
    }
}

impl Attribute {
    fn table(&self) -> Result<Value> {
        let Self { name, ty, default_value } = self;
        let ty = ty.to_lowercase().replace(' ', "");
        let item = ty.strip_prefix("list(").and_then(|rest| rest.strip_suffix(')'));
        let scalar = match item.unwrap_or(&ty) {
            "int" => "int32",
            "long" => "int64",
            "float32" | "float64" | "double" => "float",
            "str" => "string",
            other => other,
        };
        let ty = AttrType { is_list: item.is_some(), ..scalar.parse()? };
        let mut table =
            BTreeMap::from([("name", Value::from(&**name)), ("type", ty.to_string().into())]);
        if !default_value.is_empty() {
            let wrong = || error!("the default of `{name}` must be {ty}, and is {default_value:?}");
            table.insert("default", parse_default(ty, default_value).ok_or_else(wrong)?);
        }
        Ok(table.into())
    }
}

/// A default as C++ or Python spells it, such as `0.5f`, `True` or `{1, 2}`.
fn parse_default(ty: AttrType, text: &str) -> Option<Value> {
    let item = |text: &str| {
        let text = text.trim();
        Some(match ty.scalar {
            Scalar::Bool if ["0", "1"].contains(&text) => (text == "1").into(),
            Scalar::Bool => text.to_lowercase().parse::<bool>().ok()?.into(),
            Scalar::Int32 | Scalar::Int64 => text.parse::<i64>().ok()?.into(),
            Scalar::Float => {
                text.parse::<f64>().or(text.trim_end_matches('f').parse()).ok()?.into()
            }
            Scalar::String => text.trim_matches(['"', '\'']).into(),
            Scalar::Tensor => return None,
        })
    };
    if !ty.is_list {
        return item(text);
    }
    let items = text.trim().trim_matches(['[', ']', '{', '}', '(', ')']).split(',');
    items.filter(|it| !it.trim().is_empty()).map(item).collect::<Option<Vec<_>>>().map(Value::from)
}

/// An element type under NumPy's or C's name.
fn dtype(name: &str) -> Result<DType> {
    let name = name.to_lowercase();
    let short = match &*name {
        "float" => "f32".into(),
        "double" => "f64".into(),
        "half" => "f16".into(),
        "int" => "i32".into(),
        "long" => "i64".into(),
        _ => name.replace("float", "f").replace("uint", "u").replace("int", "i"),
    };
    DType::from_name(&short)
        .ok_or_else(|| error!("`{name}` is neither an element type nor in `support_dtypes`"))
}
