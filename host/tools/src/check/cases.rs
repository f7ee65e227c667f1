//! The small graphs that backends are offered, made from the lines of `cases.txt`.

use fastrand::Rng;
use tenon_ir::{DType, Def, Graph, text};
use tenon_passes::{Folder, PassContext, simplify, specialize};
use tenon_plugin_api::Result;

use super::data::{inputs_of, sample};

const LINES: &str = include_str!("cases.txt");

/// A graph in normal form.
pub struct Case {
    pub graph: Graph,
    /// Whether its nodes suit longer graphs: small errors in their operands stay small.
    pub is_smooth: bool,
    /// The graph that it was specialised from, if its operands are f32.
    pub general: Option<Graph>,
}

/// Every line in every type that its operators allow. A line with f32 operands also comes with all
/// but the first as constants, and a quantised one comes in integer operators too.
pub fn cases() -> Vec<Case> {
    let (mut cases, mut random) = (Vec::new(), Rng::with_seed(0));
    for line in lines() {
        let (is_smooth, line) = (line.starts_with('~'), line.trim_start_matches('~'));
        let dtypes = if line.contains(": T[") { DType::ALL } else { &[DType::F32] };
        for &dtype in dtypes {
            let Ok(case) = build(line, dtype, false, &mut random) else { continue };
            let is_main = dtype == DType::F32;
            if is_main && case.graph.inputs.len() > 1 {
                cases.extend(build(line, dtype, true, &mut random));
            }
            cases.push(Case { is_smooth: is_smooth && is_main, ..case });
        }
    }
    cases.retain(|case| !case.graph.nodes().is_empty());
    cases
}

/// A line whose operators are written `A|B` stands for one line with each.
fn lines() -> impl Iterator<Item = String> {
    let lines = LINES.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.flat_map(|line| {
        let choices = line.split([' ', '(']).find(|word| word.contains('|')).unwrap_or("|");
        let ops = choices.split_terminator('|');
        ops.map(move |op| line.replacen(choices, op, 1))
    })
}

fn build(line: &str, dtype: DType, with_constants: bool, random: &mut Rng) -> Result<Case> {
    let (inputs, body) = line.split_once(") ").unwrap_or_default();
    let inputs = inputs.replace(": T[", &format!(": {dtype}["));
    let mut graph = text::parse(&format!("tenon 1 graph{inputs}) opset 26 {{ {body}; return }}"))?;
    let results = graph.nodes().last().map(|node| node.outputs.clone()).unwrap_or_default();
    results.into_iter().for_each(|value| graph.add_output(graph[value].name.clone(), value));
    if with_constants {
        for input in graph.inputs.split_off(1) {
            graph[input].def = Def::Constant(sample(&graph[input], random)?);
        }
    }
    let general = (dtype == DType::F32).then(|| graph.clone());
    let mut graph = specialize(&graph, &inputs_of(&graph, random)?)?;
    if graph.nodes().len() > 1 {
        simplify(&mut graph, &PassContext::default(), &Folder::default())?;
    }
    Ok(Case { graph, is_smooth: false, general })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_line_builds_in_some_type() {
        let random = &mut Rng::with_seed(0);
        let fault = |line: String| {
            let mut attempts =
                DType::ALL.iter().map(|&it| build(line.trim_start_matches('~'), it, false, random));
            let first = attempts.next()?.err()?;
            attempts.all(|attempt| attempt.is_err()).then(|| format!("{line}: {first}"))
        };
        assert_eq!(lines().filter_map(fault).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn every_core_operator_has_a_case() {
        let cases = cases();
        let nodes = cases.iter().flat_map(|case| case.graph.nodes());
        let met: BTreeSet<_> = nodes.map(|node| &*node.op).collect();
        let mut missing = tenon_ops::core_operators();
        missing.retain(|op| !met.contains(op));
        // No operator of ONNX becomes one of these by itself.
        assert_eq!(missing, ["Expm1", "Identity", "Log1p", "Reorder"]);
    }
}
