//! Properties of the partitions of random graphs between random backends.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use fastrand::Rng;
use tenon_ir::{Id, Layout, structurally_equal};
use tenon_passes::{defuse_ops, fuse_ops};
use tenon_plugin_api::sdk::{Chain, Operand};
use tenon_tests::Interpreter;

use super::*;

const UNARY: [&str; 5] = ["Abs", "Neg", "Relu", "Tanh", "Sin"];
const BINARY: [&str; 3] = ["Add", "Sub", "Min"];

/// Node `n3` computes `n3`. An axis of size 1 makes some layouts the same memory.
fn random_graph(random: &mut Rng) -> Graph {
    let (shape, last) = [("2, 3, 2", 2), ("3, 1, 4", 4), ("1, 6, 2", 2)][random.usize(..3)];
    let mut values = vec!["x".to_string(), "y".into()];
    let elements: Vec<_> = (0..12).map(|_| random.i8(-4..4)).collect();
    let mut text = format!("graph(x: f32[{shape}], y: f32[{shape}]) {{\n");
    text += &format!("k: f32[{shape}] = {elements:?}\n");
    let reach = random.usize(2..12);
    for node in 0..random.usize(1..30) {
        let mut pick =
            || values[random.usize(values.len().saturating_sub(reach)..values.len())].clone();
        let (a, b) = (pick(), pick());
        text += &match random.u8(..10) {
            0..4 => format!("n{node} = {}({a})\n", UNARY[random.usize(..5)]),
            4..8 => format!("n{node} = {}({a}, {b})\n", BINARY[random.usize(..3)]),
            8 => format!("n{node} = {}(k, {a})\n", BINARY[random.usize(..3)]),
            _ => {
                values.push(format!("m{node}"));
                format!(
                    "c{node} = Concat({a}, {b}, axis=2)
                     n{node}, m{node} = Split(c{node}, axis=2, split=[{last}, {last}])\n"
                )
            }
        };
        values.push(format!("n{node}"));
    }
    let end = values.len() - 1;
    let outputs = values.iter().enumerate().filter(|&(at, _)| at == end || random.u8(..5) == 0);
    let outputs: Vec<_> = outputs.map(|(at, value)| format!("{value} as out{at}")).collect();
    let mut graph = graph(&format!("{text}return {} }}", outputs.join(", ")));
    graph.remove_dead_nodes();
    graph
}

fn random_backend(random: &mut Rng, name: &str) -> Backend {
    let all = UNARY.into_iter().chain(BINARY).chain(["Concat", "Split"]);
    let mut backend = Interpreter::taking(&all.filter(|_| random.bool()).collect::<Vec<_>>());
    for pattern in 0..random.usize(..3) {
        let first = [UNARY[random.usize(..5)], BINARY[random.usize(..3)]];
        let operand = [Operand::ANY, Operand::CONSTANT][random.usize(..2)];
        let chain = Chain::new(&format!("p{pattern}"), &first).maybe(&BINARY, &[operand]);
        backend = backend.patterns(chain.maybe(&UNARY, &[]).patterns());
    }
    let salt = random.u64(..);
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    let any = move |key: (&str, &str)| {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((salt, key));
        Layout::new(&orders[hash as usize % orders.len()])
    };
    let backend = match random.u8(..4) {
        0 => backend,
        1 => backend.channels_last(),
        2 => backend.layouts(|group, _| group.first().input(0).layout().clone()),
        _ => backend.layouts(move |group, value| any((group.root().op(), value.name()))),
    };
    backend.named(name)
}

fn random_policy(random: &mut Rng) -> Policy {
    let names = &["a", "b", "c"][..random.usize(1..=3)];
    policy(names.iter().map(|name| random_backend(random, name)).collect::<Vec<_>>(), &[])
}

/// Fails if two neighbours of one backend have no longer path between them.
fn assert_maximal(outer: &Graph) {
    let mut ancestors: Vec<BTreeSet<usize>> = Vec::new();
    for region in outer.nodes() {
        let producers: Vec<_> = region.inputs.iter().filter_map(|&it| outer.producer(it)).collect();
        let mut above: BTreeSet<_> =
            producers.iter().flat_map(|producer| &ancestors[producer.index()]).copied().collect();
        for &producer in &producers {
            let alike = outer[producer].region_backend() == region.region_backend();
            assert!(!alike || above.contains(&producer.index()), "{outer}");
        }
        above.extend(producers.iter().map(|producer| producer.index()));
        ancestors.push(above);
    }
}

#[test]
fn regions_cover_the_graph_are_maximal_and_compute_the_same() {
    let (mut copies, mut matches) = (0, 0);
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let (graph, policy) = (random_graph(&mut random), random_policy(&mut random));
        // The verifier, which runs after each pass, finds a cycle as a use before a definition.
        let report = Report::of(&split(&graph, &policy));

        let mut placed: Vec<_> = report.regions.iter().flat_map(|it| it.nodes.clone()).collect();
        let mut all: Vec<_> = graph.nodes().iter().map(|node| node.name()).collect();
        placed.sort();
        all.sort();
        assert_eq!(placed, all, "seed {seed}");
        // Regions may also share copies, which are edges that the model does not have.
        assert_maximal(&after(&["merge-regions"], &graph, &policy));

        copies += report.copies.len();
        matches += report.regions.iter().map(|region| region.patterns.len()).sum::<usize>();
    }
    assert!(copies > 400 && matches > 40, "only {copies} copies and {matches} matches were tried");
}

#[test]
fn defusing_undoes_fusing() {
    for seed in 0..200 {
        let graph = random_graph(&mut Rng::with_seed(seed));
        let mut copy = graph.clone();
        fuse_ops(&mut copy);
        tenon_ops::infer_types(&mut copy).unwrap();
        defuse_ops(&mut copy);
        assert!(structurally_equal(&copy, &graph), "{graph}");
    }
}
