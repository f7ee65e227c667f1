//! The small graphs that backends are offered, drawn from the lines of `cases.txt` or of a manifest.

use fastrand::Rng;
use tenon_ir::{Def, Graph, text};
use tenon_passes::{Folder, PassContext, simplify, specialize};
use tenon_plugin_api::{Result, ensure, error};

use super::data::{inputs_of, sample};
use super::draw::Dice;

const LINES: &str = include_str!("cases.txt");

/// The most elements of a tensor, and the most arithmetic of a graph.
const MOST_ELEMENTS: usize = 1 << 18;
const MOST_WORK: u64 = 1 << 24;

/// A line with one operator in each place.
#[derive(Clone)]
pub struct Line {
    pub text: String,
    /// Whether its nodes suit longer graphs: small errors in their operands stay small.
    pub is_smooth: bool,
    /// Whether it comes from the manifest, so that it must be a graph and may be of any size.
    pub is_authors: bool,
}

/// A graph in normal form, and the one that it was specialised from.
pub struct Case {
    pub graph: Graph,
    pub general: Graph,
}

/// The author's lines and then the suite's. One whose operators are written `A|B` gives one with each.
pub fn lines(authors: &[String]) -> Vec<Line> {
    let own = LINES.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut lines = Vec::new();
    for (index, line) in authors.iter().map(|line| line.trim()).chain(own).enumerate() {
        let (is_smooth, line) = (line.starts_with('~'), line.trim_start_matches('~'));
        let is_choice = |word: &&str| {
            word.contains('|') && word.chars().all(|c| c == '|' || c.is_alphanumeric())
        };
        let choices = line.split([' ', '(']).find(is_choice).unwrap_or("|");
        let texts = choices
            .split_terminator('|')
            .map(|op| line.replacen(choices, op, usize::from(choices != "|")));
        lines.extend(texts.map(|text| Line { text, is_smooth, is_authors: index < authors.len() }));
    }
    lines
}

impl Line {
    /// Whether it may come in any element type.
    pub fn is_generic(&self) -> bool {
        self.text.contains(": T[") || self.text.contains(": T*[")
    }

    /// Whether it has a node of this operator.
    pub fn has(&self, op: &str) -> bool {
        [' ', ':'].iter().any(|before| self.text.contains(&format!("{before}{op}(")))
    }

    /// One of its cases. Most choices do not fit each other, which is an error.
    pub fn build(&self, dice: &mut Dice) -> Result<Case> {
        let line = with_broadcasts(&with_sizes(&with_picks(&self.text, dice), dice), dice)?;
        let line = line.replace(": T[", &format!(": {}[", dice.made.dtype));
        let (inputs, body) =
            line.split_once(") ").ok_or_else(|| error!("it must start with its inputs"))?;
        let mut general =
            text::parse(&format!("tenon 1 graph{inputs}) opset 26 {{ {body}; return }}"))?;
        let results = general.nodes().last().map(|node| node.outputs.clone()).unwrap_or_default();
        results
            .into_iter()
            .for_each(|value| general.add_output(general[value].name.clone(), value));
        let random = &mut Rng::with_seed(0);
        for input in general.inputs.clone() {
            let ty = general[input]
                .ty
                .as_static()
                .ok_or_else(|| error!("an input has no fixed shape"))?;
            ensure!(self.is_authors || ty.elements() <= MOST_ELEMENTS, "it is too large");
        }
        // Mostly all but the first are constants, as weights are, or none is.
        let count = general.inputs.len().min(8);
        let constants = match if count > 1 { dice.pick(3) } else { 1 } {
            0 => !1,
            1 => 0,
            _ => dice.pick((1 << count) - 1),
        };
        for (index, input) in std::mem::take(&mut general.inputs).into_iter().enumerate() {
            if constants >> index.min(8) & 1 == 1 {
                general[input].def =
                    Def::Constant(sample(&general[input].name, general.ty(input), random)?);
            } else {
                general.inputs.push(input);
            }
        }
        let mut graph = specialize(&general, &inputs_of(&general, random)?)?;
        ensure!(self.is_authors || is_small(&graph), "it is too large");
        if graph.nodes().len() > 1 {
            simplify(&mut graph, &PassContext::default(), &Folder::default())?;
        }
        ensure!(!graph.nodes().is_empty(), "no node is left of it");
        Ok(Case { graph, general })
    }
}

/// Whether `reference` computes a graph quickly.
pub fn is_small(graph: &Graph) -> bool {
    let types = |values: &[_]| Vec::from_iter(values.iter().map(|&value| graph.ty(value)));
    graph.nodes().iter().all(|node| {
        let (inputs, outputs) = (types(&node.inputs), types(&node.outputs));
        inputs.iter().chain(&outputs).all(|ty| ty.elements() <= MOST_ELEMENTS)
            && tenon_ops::operator(node).is_ok_and(|op| op.cost(&inputs, &outputs) <= MOST_WORK)
    })
}

/// Replaces each `{a|b}` by one of its parts.
fn with_picks(line: &str, dice: &mut Dice) -> String {
    let mut pieces = line.split('{');
    let mut text = String::from(pieces.next().unwrap_or_default());
    for (choices, rest) in pieces.map(|piece| piece.split_once('}').unwrap_or((piece, ""))) {
        text += dice.one_of(&Vec::from_iter(choices.split('|'))).unwrap_or(&"");
        text += rest;
    }
    text
}

/// Replaces each capital letter but `T`, and each product such as `2*N`, by its size.
fn with_sizes(line: &str, dice: &mut Dice) -> String {
    let is_inside = |c: char| c.is_alphanumeric() || "_*=\"".contains(c);
    let mut factor = |factor: &str| match factor.as_bytes() {
        &[letter @ b'A'..=b'Z'] if letter != b'T' => Some(dice.size(letter.into())),
        _ => factor.parse().ok(),
    };
    let mut text = String::new();
    for piece in line.split_inclusive(|c| !is_inside(c) || c == '=') {
        let word = piece.strip_suffix(|c| !is_inside(c)).unwrap_or(piece);
        let size = word.split('*').try_fold(1usize, |size, it| size.checked_mul(factor(it)?));
        match size.filter(|_| word.contains(char::is_uppercase)) {
            Some(size) => text += &format!("{size}{}", &piece[word.len()..]),
            None => text += piece,
        }
    }
    text
}

/// Replaces each `*[2, 3]` by a shape that broadcasts to it.
fn with_broadcasts(line: &str, dice: &mut Dice) -> Result<String> {
    let mut pieces = line.split("*[");
    let mut text = String::from(pieces.next().unwrap_or_default());
    for (sizes, rest) in pieces.map(|piece| piece.split_once(']').unwrap_or((piece, ""))) {
        let shape: Vec<usize> = serde_json::from_str(&format!("[{sizes}]"))?;
        text += &format!("{:?}{rest}", dice.broadcast(&shape));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tenon_ir::DType;

    use super::super::draw::{Draw, Style};
    use super::*;

    fn plainest(line: &Line) -> Result<Case> {
        let build = |&dtype| line.build(&mut Dice::new(&Draw::new(dtype, Style::Small)));
        DType::ALL.iter().find_map(|dtype| build(dtype).ok()).map_or_else(|| build(&DType::F32), Ok)
    }

    #[test]
    fn every_line_builds_in_some_type() {
        let fault = |line: &Line| Some(format!("{}: {}", line.text, plainest(line).err()?));
        assert_eq!(lines(&[]).iter().filter_map(fault).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn every_core_operator_has_a_case() {
        let cases = Vec::from_iter(lines(&[]).iter().flat_map(plainest));
        let nodes = cases.iter().flat_map(|case| case.graph.nodes());
        let met: BTreeSet<_> = nodes.map(|node| &*node.op).collect();
        let mut missing = tenon_ops::core_operators();
        missing.retain(|op| !met.contains(op));
        // No operator of ONNX becomes one of these by itself.
        assert_eq!(missing, ["Expm1", "Identity", "Log1p", "Reorder"]);
    }

    #[test]
    fn letters_are_sizes_unless_they_name_an_attribute() {
        let draw = Draw::new(DType::F32, Style::Small);
        let text = with_sizes(
            "(x: T[M, 2*K]) y = Op(x, K=K, N=M*K, s=\"A\", e=0.5)",
            &mut Dice::new(&draw),
        );
        assert_eq!(text, "(x: T[2, 6]) y = Op(x, K=3, N=6, s=\"A\", e=0.5)");
    }
}
