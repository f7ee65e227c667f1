//! Which operators and opsets Tenon takes, and the list of all that a model has and it does not.

use std::collections::BTreeMap;

use tenon_ir::Graph;
use tenon_ops::{OPSETS, onnx_operator};
use tenon_plugin_api::{Result, ensure, error};

use super::custom::is_custom;
use super::{Catalog, proto};

/// The operators that have bodies.
pub const CONTROL_FLOW: [&str; 4] = ["If", "Loop", "Scan", "SequenceMap"];

/// The domains of the operators that ONNX Runtime's highest level of optimisation writes.
const LAYOUT_DOMAINS: [&str; 2] = ["com.microsoft.nchwc::", "com.ms.internal.nhwc::"];

/// How many nodes a message names for each operator.
const NAMED_NODES: usize = 5;

/// A domain's name, which for the default domain is empty.
pub(super) fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

pub(super) fn is_built_in(node: &proto::Node) -> bool {
    match domain(&node.domain) {
        "" => node.op == "Constant" || (is_operator(&node.op) && !node.op.contains("::")),
        domain => is_operator(&format!("{domain}::{}", node.op)),
    }
}

fn is_operator(op: &str) -> bool {
    CONTROL_FLOW.contains(&op) || onnx_operator(op).is_some()
}

pub(super) fn check_opset(version: i64) -> Result<u32> {
    let (oldest, newest) = OPSETS.into_inner();
    let opset = u32::try_from(version).ok().filter(|opset| OPSETS.contains(opset));
    opset.ok_or_else(|| {
        error!(
            "opset {version} is not supported: Tenon takes {oldest} to {newest}, and \
             `onnx.version_converter` converts between opsets"
        )
    })
}

/// The names of the nodes that cannot be run, by operator and opset.
pub(super) struct Unsupported<'a>(BTreeMap<(String, Option<i64>), Vec<&'a str>>, &'a dyn Catalog);

impl<'a> Unsupported<'a> {
    /// The operators that `catalog` declares do not count.
    pub fn new(catalog: &'a dyn Catalog) -> Self {
        Self(BTreeMap::new(), catalog)
    }

    pub fn add(&mut self, op: String, opset: Option<i64>, node: &'a str) {
        self.0.entry((op, opset)).or_default().push(node);
    }

    pub fn into_result(self) -> Result<()> {
        let Self(mut nodes, catalog) = self;
        nodes.retain(|(op, _), _| !catalog.declares(op));
        let line = |((op, opset), nodes): (&(String, Option<i64>), &Vec<&str>)| {
            let opset = opset.map_or("no opset imported".into(), |opset| format!("opset {opset}"));
            let named = nodes[..nodes.len().min(NAMED_NODES)].join("`, `");
            match nodes.len().saturating_sub(NAMED_NODES) {
                0 => format!("\n  {op} ({opset}) at `{named}`"),
                more => format!("\n  {op} ({opset}) at `{named}` and {more} more"),
            }
        };
        let mut lines: String = nodes.iter().map(line).collect();
        if nodes.keys().any(|(op, _)| LAYOUT_DOMAINS.iter().any(|domain| op.starts_with(domain))) {
            lines += "\nONNX Runtime saved this model in the blocked layout of one processor. Give Tenon \
                      the original, or save it again at the level `ORT_ENABLE_EXTENDED`";
        } else if nodes.keys().any(|(op, _)| op == "ai.onnx.ml::ZipMap") {
            lines += "\nZipMap only turns a tensor of scores into dictionaries. Export the model without \
                      it: give skl2onnx `options={\"zipmap\": False}`, or onnxmltools `zipmap=False`";
        } else if nodes.keys().any(|(op, _)| is_custom(op)) {
            lines += &format!("\n{}", catalog.searched());
        }
        ensure!(lines.is_empty(), "these operators are not supported:{lines}");
        Ok(())
    }
}

/// Makes import's checks of opset and operators on a graph that did not come from ONNX.
pub fn check_support(graph: &Graph, catalog: &dyn Catalog) -> Result<()> {
    let mut unsupported = Unsupported::new(catalog);
    let opset = graph.opset;
    opset.map(|opset| check_opset(opset.into())).transpose()?;
    let mut graphs = vec![graph];
    while let Some(graph) = graphs.pop() {
        for node in graph.nodes() {
            for body in &node.bodies {
                ensure!(body.graph.opset == opset, "{}: its body has another opset", node.origin);
                graphs.push(&body.graph);
            }
            if is_custom(&node.op) || (opset.is_some() && !is_operator(&node.op)) {
                unsupported.add(node.op.to_string(), opset.map(i64::from), node.name());
            }
        }
    }
    unsupported.into_result()
}
