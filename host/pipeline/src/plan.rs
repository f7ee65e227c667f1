//! Plans: what a tool has decided for each edge, as JSON that a user can edit.

use std::fs;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tenon_formats::in_file;
use tenon_plugin_api::{Result, ensure, error};

use crate::model::{Edge, EdgeName, Model};
use crate::workspace::{Key, Workspace};

/// The version of a plan's format.
const FORMAT: u32 = 1;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    format: u32,
    tool: String,
    /// A hash of the pipeline's original model.
    model: Key,
    edges: Vec<Entry>,
}

#[derive(Deserialize, Serialize)]
struct Entry {
    #[serde(flatten)]
    name: EdgeName,
    #[serde(flatten)]
    decision: Map<String, Value>,
}

impl Plan {
    /// A plan for the edges of `model`, which has come from the model that `original` stands for.
    pub fn new<T: Serialize>(
        tool: &str,
        original: &Key,
        model: &Model,
        decisions: &[(Edge, T)],
    ) -> Result<Self> {
        let entry = |(edge, decision): &(Edge, T)| {
            Ok(Entry {
                name: model.name(*edge),
                decision: serde_json::from_value(serde_json::to_value(decision)?)?,
            })
        };
        let edges = decisions.iter().map(entry).collect::<Result<_>>()?;
        Ok(Self { format: FORMAT, tool: tool.into(), model: original.clone(), edges })
    }

    /// Reads a plan, which must be this tool's for this model.
    pub fn read(path: &Path, tool: &str, original: &Key) -> Result<Self> {
        let read = || {
            let value: Value =
                serde_json::from_str(fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?;
            let format = &value["format"];
            ensure!(
                *format == FORMAT,
                "its format is {format}, and this Tenon reads format {FORMAT}"
            );
            let plan: Self = serde_json::from_value(value)?;
            ensure!(plan.tool == tool, "it is a plan for `{}`, not `{tool}`", plan.tool);
            ensure!(plan.model == *original, "the plan was made for another model");
            Ok(plan)
        };
        Ok(in_file(path, read)?)
    }

    /// JSON with one line for each edge.
    pub fn to_json(&self) -> Result<String> {
        let edges = self.edges.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
        let (tool, model) = (Value::from(&*self.tool), serde_json::to_value(&self.model)?);
        let edges = edges.join(",\n    ");
        Ok(format!(
            "{{\n  \"format\": {FORMAT},\n  \"tool\": {tool},\n  \"model\": {model},\n  \"edges\": [\n    {edges}\n  ]\n}}\n"
        ))
    }

    /// Whether it refers to tensors in the file beside it.
    pub fn has_arrays(&self) -> bool {
        self.edges.iter().any(|entry| entry.decision.contains_key("array"))
    }

    /// Each edge's decision, whether or not a model has that edge.
    pub fn entries<T: DeserializeOwned>(&self) -> Result<Vec<(&EdgeName, T)>> {
        let mut seen = FxHashSet::default();
        let entries = self.edges.iter().map(|Entry { name, decision }| {
            ensure!(seen.insert(name), "{name} is listed twice");
            Ok((
                name,
                serde_json::from_value(decision.clone().into())
                    .map_err(|why| error!("{name}: {why}"))?,
            ))
        });
        entries.collect()
    }

    /// Each decision with its edge in `model`.
    pub fn decisions<T: DeserializeOwned>(&self, model: &Model) -> Result<Vec<(Edge, T)>> {
        let edges: FxHashMap<_, _> = model.edges().map(|edge| (model.name(edge), edge)).collect();
        let find = |(name, decision)| {
            Ok((*edges.get(name).ok_or_else(|| error!("the model has no {name}"))?, decision))
        };
        self.entries()?.into_iter().map(find).collect()
    }
}

impl std::fmt::Display for EdgeName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "edge from `{}` to `{}`", self.tensor, self.consumer)
    }
}

/// Where a tool's plan is.
pub struct PlanFile {
    pub path: PathBuf,
    /// Whether the pipeline file names it.
    is_named: bool,
}

impl PlanFile {
    pub fn new(tool: &str, named: Option<&Path>, workspace: &Workspace) -> Self {
        let usual = || workspace.path(format!("plans/{tool}.json"));
        Self { path: named.map_or_else(usual, Path::to_owned), is_named: named.is_some() }
    }

    /// Whether a plan is there that must be applied as it is. One that a run left in the workspace
    /// and nobody has edited is only a copy from the cache, and follows the pipeline file.
    pub fn is_users(&self, workspace: &Workspace) -> bool {
        self.path.exists()
            && (self.is_named || !fs::read(&self.path).is_ok_and(|it| workspace.wrote_plan(&it)))
    }

    /// The file beside the plan that holds its tensors, if the tool has any.
    pub fn arrays(&self) -> PathBuf {
        self.path.with_extension("npz")
    }
}
