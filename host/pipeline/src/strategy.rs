//! Strategies: which of a tool's settings hold for each edge.

use serde::{Deserialize, Serialize};
use tenon_formats::suggest;
use tenon_ir::NodeId;
use tenon_plugin_api::{Result, bail, ensure};

use crate::model::{EXIT, Edge, Model};

/// The names that `stages` may hold.
pub const STAGES: [&str; 6] = ["baseline", "optimise", "prune", "distil", "quantise", "compile"];

/// Some edges, and settings for them. Each tool reads its own settings.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Strategy {
    /// With `consumer`, the exact edge.
    tensor: Option<String>,
    consumer: Option<String>,
    /// A node's name, or `exit`.
    node: Option<String>,
    op: Option<String>,
    kinds: Option<Vec<Kind>>,
    stages: Option<Vec<String>>,

    pub method: Option<String>,
    pub density: Option<f64>,
    pub nbits: Option<i32>,
    pub percentile: Option<f64>,
    pub symmetric: Option<bool>,
    pub per_channel: Option<bool>,
    pub skip: Option<bool>,
}

/// What a tensor is to a node.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Input,
    Output,
    Weight,
}

impl Strategy {
    fn is_for(&self, kind: Kind) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind))
    }

    pub fn is_for_weights_or_outputs(&self) -> bool {
        self.is_for(Kind::Weight) || self.is_for(Kind::Output)
    }

    /// Whether it selects any of these edges, in any stage.
    pub fn matches(&self, model: &Model, edges: &[Edge]) -> bool {
        let alone = [Self { stages: None, ..self.clone() }];
        edges.iter().any(|&edge| !resolve(&alone, model, edge, "").is_empty())
    }

    /// Whether it names no edge, node or operator.
    pub fn is_default(&self) -> bool {
        self.tensor.is_none() && self.node.is_none() && self.op.is_none()
    }

    /// Whether it holds in a stage. The tools' stages are part of `optimise`.
    fn holds_in(&self, stage: &str) -> bool {
        let is_tool = !["baseline", "compile"].contains(&stage);
        let names = |name: &String| name == stage || is_tool && name == "optimise";
        self.stages.as_ref().is_none_or(|stages| stages.iter().any(names))
    }

    /// Its `method`, as one of a tool's own.
    pub fn method<T: serde::de::DeserializeOwned>(&self) -> Result<Option<T>> {
        let parse = |name: &String| serde_json::from_value(name.to_lowercase().into());
        self.method
            .as_ref()
            .map(parse)
            .transpose()
            .map_err(|why| tenon_plugin_api::error!("`method`: {why}"))
    }

    fn settings(&self) -> impl Iterator<Item = &'static str> {
        let given = [
            ("method", self.method.is_some()),
            ("density", self.density.is_some()),
            ("nbits", self.nbits.is_some()),
            ("percentile", self.percentile.is_some()),
            ("symmetric", self.symmetric.is_some()),
            ("per_channel", self.per_channel.is_some()),
            ("skip", self.skip.is_some()),
        ];
        given.into_iter().filter_map(|(key, is_given)| is_given.then_some(key))
    }

    fn validate(&self, model: &Model, edges: &[Edge], settings: &[&str]) -> Result<()> {
        ensure!(
            self.tensor.is_some() == self.consumer.is_some(),
            "`tensor` and `consumer` go together"
        );
        let selectors = [&self.tensor, &self.node, &self.op].into_iter().flatten();
        ensure!(selectors.clone().count() <= 1, "give only one of `tensor`, `node` and `op`");
        if let Some(key) = self.settings().find(|key| !settings.contains(key)) {
            bail!("`{key}` is not for this tool, which has `{}`", settings.join("`, `"));
        }
        if let Some(stage) = self.stages.iter().flatten().find(|it| !STAGES.contains(&it.as_str()))
        {
            bail!("there is no stage `{stage}`: {}", suggest(stage, STAGES.into_iter()));
        }
        let what: String =
            selectors.chain(&self.consumer).map(|name| format!(" `{name}`")).collect();
        ensure!(
            self.matches(model, edges),
            "it matches no edge that the tool works on:{}",
            if what.is_empty() { " see its `kinds`" } else { &what }
        );
        Ok(())
    }
}

/// Fails if a strategy has a setting that is not among `settings`, or matches none of `edges`.
pub fn validate(
    strategies: &[Strategy],
    model: &Model,
    edges: &[Edge],
    settings: &[&str],
) -> Result<()> {
    strategies.iter().zip(1..).try_for_each(|(strategy, number)| {
        strategy
            .validate(model, edges, settings)
            .map_err(|why| why.context(format_args!("strategy {number}")))
    })
}

/// The strategies of an edge in a stage, in the order in which they apply. Of two with the same
/// selector, the later one in the file counts.
pub fn resolve<'a>(
    strategies: &'a [Strategy],
    model: &Model,
    edge: Edge,
    stage: &str,
) -> Vec<&'a Strategy> {
    let kinds: &[Kind] = match edge.consumer {
        None => &[Kind::Output],
        Some(_) if model.graph.constant(edge.value).is_some() => &[Kind::Weight],
        Some(_) if model.graph.producer(edge.value).is_none() => &[Kind::Input],
        Some(_) => &[Kind::Input, Kind::Output],
    };
    of_kinds(strategies, model, edge, stage, kinds)
}

/// The strategy of an edge as its producer's output, for a tool that has no use for inputs.
pub fn of_output<'a>(
    strategies: &'a [Strategy],
    model: &Model,
    edge: Edge,
    stage: &str,
) -> Option<&'a Strategy> {
    of_kinds(strategies, model, edge, stage, &[Kind::Output]).pop()
}

fn of_kinds<'a>(
    strategies: &'a [Strategy],
    model: &Model,
    edge: Edge,
    stage: &str,
    kinds: &[Kind],
) -> Vec<&'a Strategy> {
    let graph = &model.graph;
    let find = |kind: Kind, test: &dyn Fn(&Strategy) -> bool| {
        strategies.iter().rfind(|it| it.holds_in(stage) && it.is_for(kind) && test(it))
    };
    let of_node = |kind, id: Option<NodeId>| {
        let node = &graph[id?];
        let is_op = |op: &String| op.eq_ignore_ascii_case(&node.op);
        find(kind, &|it| it.node.as_deref() == Some(node.name()))
            .or_else(|| find(kind, &|it| it.op.as_ref().is_some_and(is_op)))
    };
    let default = |kind| find(kind, &Strategy::is_default);

    let producer = graph.producer(edge.value);
    let name = model.name(edge);
    let is_exact = |it: &Strategy| {
        it.tensor.as_ref() == Some(&name.tensor) && it.consumer.as_ref() == Some(&name.consumer)
    };
    if let Some(exact) = kinds.iter().find_map(|&kind| find(kind, &is_exact)) {
        return vec![exact];
    }
    let first = |&kind: &Kind| {
        let exit = || find(kind, &|it| edge.consumer.is_none() && it.node.as_deref() == Some(EXIT));
        let node = if kind == Kind::Output { producer } else { edge.consumer };
        of_node(kind, node).or_else(exit).or_else(|| default(kind))
    };
    kinds.iter().filter_map(first).collect()
}

#[cfg(test)]
mod tests {
    use tenon_ir::Tensor;

    use super::*;

    /// Resolves an edge again and again, each time without the strategies that it got.
    fn orders(tensor: &str, consumer: &str, lines: &[&str]) -> Vec<String> {
        let text = "tenon 1 graph(x: f32[2]) opset 17 {
            w: f32[2] = [1, 2]; a = Abs(x) from first; y = Mul(a, w) from second; return y }";
        let sample = vec![("x".into(), Tensor::new([2], &[1f32, 2.]).unwrap())];
        let model = Model::new(tenon_ir::text::parse(text).unwrap(), &sample).unwrap();
        let is_it = |&edge: &Edge| {
            (model.name(edge).tensor, model.name(edge).consumer) == (tensor.into(), consumer.into())
        };
        let edge = model.edges().find(is_it).unwrap();
        let parse = |line: &&str| {
            toml::from_str(&format!("method = {}", line.replace("; ", "\n"))).unwrap()
        };
        let (mut strategies, mut orders): (Vec<Strategy>, _) =
            (lines.iter().map(parse).collect(), Vec::new());
        loop {
            let chosen = resolve(&strategies, &model, edge, "quantise");
            let names: Vec<_> = chosen.iter().map(|it| it.method.clone().unwrap()).collect();
            if names.is_empty() {
                return orders;
            }
            strategies.retain(|it| !names.contains(it.method.as_ref().unwrap()));
            orders.push(names.join(" then "));
        }
    }

    const ALL: [&str; 13] = [
        "'weights'; kinds = ['weight']",
        "'inputs'; kinds = ['input']",
        "'outputs'; kinds = ['output']",
        "'exit'; node = 'exit'",
        "'second'; node = 'second'",
        "'first'; node = 'first'",
        "'Mul'; op = 'Mul'",
        "'Abs'; op = 'abs'",
        "'w edge'; tensor = 'w'; consumer = 'second'",
        "'a edge'; tensor = 'a'; consumer = 'second'",
        "'y edge'; tensor = 'y'; consumer = 'exit'",
        "'other stage'; node = 'second'; stages = ['compile', 'prune']",
        "'other kind'; node = 'first'; kinds = ['weight']",
    ];

    #[test]
    fn a_weight_goes_by_its_consumers_name_then_type_then_the_default() {
        assert_eq!(orders("w", "second", &ALL), ["w edge", "second", "Mul", "weights"]);
    }

    #[test]
    fn an_output_goes_by_its_producers_name_then_type_then_exit_then_the_default() {
        assert_eq!(orders("y", "exit", &ALL), ["y edge", "second", "Mul", "exit", "outputs"]);
    }

    #[test]
    fn another_edge_gets_its_consumers_strategy_and_then_its_producers() {
        let expected = ["a edge", "second then first", "Mul then Abs", "inputs then outputs"];
        assert_eq!(orders("a", "second", &ALL), expected);
        assert_eq!(orders("x", "first", &ALL), ["first", "Abs", "inputs"]);
    }

    #[test]
    fn a_tools_stage_is_part_of_optimise() {
        let lines = ["'all'; stages = ['optimise']", "'own'; op = 'Mul'; stages = ['quantise']"];
        assert_eq!(orders("w", "second", &lines), ["own", "all"]);
    }
}
