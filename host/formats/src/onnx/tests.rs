//! Tests of import and export, on messages that are built here.

use std::fs;
use std::path::Path;

use prost::Message;
use tenon_ir::{Graph, MAX_NESTING, Tensor, structurally_equal, text};

use super::proto::{self, Attribute, Function, Node};
use super::{NoPlugins, export, import};
use crate::{Metadata, open_model};

fn import_bytes(bytes: Vec<u8>) -> tenon_plugin_api::Result<Graph> {
    Ok(import(bytes.into(), None, &NoPlugins)?.graph)
}

fn names(list: &str) -> Vec<String> {
    list.split_terminator(' ').map(|name| name.replace('_', "")).collect()
}

/// `"y z = Op a _ b"`, where `_` is left out. An operator `f.Name` is in the domain `f`.
fn node(line: &str, attributes: impl Into<Vec<Attribute>>) -> Node {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let (op, inputs) = call.split_once(' ').unwrap_or((call, ""));
    let (domain, op) = op.split_once('.').unwrap_or(("", op));
    let (op, domain, attributes) = (op.into(), domain.into(), attributes.into());
    Node {
        op,
        domain,
        inputs: names(inputs),
        outputs: names(outputs),
        attributes,
        ..Node::default()
    }
}

fn graph(inputs: &str, nodes: impl Into<Vec<Node>>, outputs: &str) -> proto::Graph {
    let ports = |list| {
        names(list)
            .into_iter()
            .map(|name| proto::ValueInfo { name, ..Default::default() })
            .collect()
    };
    let nodes = nodes.into();
    proto::Graph { inputs: ports(inputs), outputs: ports(outputs), nodes, ..Default::default() }
}

fn body(name: &str, graph: proto::Graph) -> Attribute {
    Attribute { name: name.into(), graph: Some(graph.into()), ..Attribute::default() }
}

fn int(name: &str, value: i64) -> Attribute {
    Attribute { name: name.into(), int: Some(value), kind: Attribute::INT, ..Attribute::default() }
}

fn function(name: &str, graph: proto::Graph) -> Function {
    let ports = |ports: Vec<proto::ValueInfo>| ports.into_iter().map(|port| port.name).collect();
    let (inputs, outputs) = (ports(graph.inputs), ports(graph.outputs));
    Function {
        name: name.into(),
        domain: "f".into(),
        inputs,
        outputs,
        nodes: graph.nodes,
        ..Function::default()
    }
}

fn stored(name: &str, data_type: i32, dims: &[i64]) -> proto::Tensor {
    proto::Tensor { name: name.into(), data_type, dims: dims.into(), ..Default::default() }
}

fn model(graph: proto::Graph, functions: impl Into<Vec<Function>>) -> Vec<u8> {
    let opset = |domain: &str, version| proto::Opset { domain: domain.into(), version };
    let (opsets, functions) = (vec![opset("f", 2), opset("ai.onnx", 21)], functions.into());
    proto::Model { graph: Some(graph), opsets, functions, ..Default::default() }.encode_to_vec()
}

/// A model whose output is the initialiser `w`.
fn holding(tensor: proto::Tensor) -> Vec<u8> {
    model(proto::Graph { initializers: vec![tensor], ..graph("", [], "w") }, [])
}

fn statements(model: Vec<u8>) -> Vec<String> {
    let graph = import_bytes(model).unwrap();
    tenon_ir::verify(&graph).unwrap();
    let text = graph.to_string();
    let lines: Vec<_> = text.lines().map(|line| line.trim().to_owned()).collect();
    lines[2..lines.len() - 1].to_vec()
}

fn refusal(model: Vec<u8>) -> String {
    import_bytes(model).unwrap_err().to_string()
}

fn first_output(graph: &Graph) -> &Tensor {
    graph.constant(graph.outputs[0]).unwrap()
}

#[test]
fn nodes_are_sorted_and_named() {
    let named = Node { name: "a".into(), ..node("y _ = Add a b", []) };
    let nodes = [named, node("b = Add a x", []), node("a = Add x x", [])];
    let expected = ["a = Add(x, x) from a_0", "b = Add(a, x)", "y = Add(a, b) from a", "return y"];
    assert_eq!(statements(model(graph("x", nodes, "y"), [])), expected);
}

#[test]
fn a_long_chain_in_reverse_needs_no_recursion() {
    let nodes: Vec<_> =
        (0..50_000).map(|i| node(&format!("v{i} = Add v{0} v{0}", i + 1), [])).collect();
    let graph = import_bytes(model(graph("v50000", nodes, "v0"), [])).unwrap();
    assert_eq!(graph.nodes()[0].name(), "v49999");
}

#[test]
fn broken_wiring_is_named() {
    let refuse = |nodes: &[Node]| refusal(model(graph("x", nodes, "a"), []));
    let cycle = "Add `b` is in a cycle: its input `a` depends on its own output";
    assert_eq!(refuse(&[node("a = Add b x", []), node("b = Add a x", [])]), cycle);
    assert!(refuse(&[node("a = Add x q", [])]).starts_with("Add `a`: `q` is not an input"));
    assert_eq!(refuse(&[node("x = Add", [])]), "Add `x`: `x` is defined twice");
}

#[test]
fn all_unsupported_operators_are_listed_at_once() {
    let branch = body("then_branch", graph("", [node("c = Odd", [])], "c"));
    let nodes = [node("a = f.Call", []), node("b = If a", [branch]), node("d = Odd", [])];
    let called = function("Call", graph("", [node("e = g.Even", [])], "e"));
    let uncalled = function("Idle", graph("", [node("e = Never", [])], "e"));
    assert_eq!(
        refusal(model(graph("", nodes, "b"), [called, uncalled])),
        "these operators are not supported:\n  Odd (opset 21) at `d`, `c`\n  \
         g::Even (no opset imported) at `e`\nno plugin folder was searched"
    );
}

#[test]
fn bodies_share_their_captures_through_every_level() {
    let inner = node("t = If c", [body("then_branch", graph("", [], "late"))]);
    let shadowing = graph("late", [node("e = Add x late", [])], "e");
    let branches = [body("a", graph("", [inner], "t")), body("b", shadowing)];
    let nodes = [node("y = If c", branches), node("late = Add x x", [])];
    let expected = [
        "late = Add(x, x)",
        "y = If(c, c, x, late) a(| c, x, late) {",
        "t = If(c, late) then_branch(| late) {",
        "return late",
        "}",
        "return t",
        "} b(late, | c, x, late%1) {",
        "e = Add(x, late)",
        "return e",
        "}",
        "return y",
    ];
    assert_eq!(statements(model(graph("c x", nodes, "y"), [])), expected);
}

#[test]
fn functions_take_arguments_defaults_and_overloads() {
    let refer = |name: &str| Attribute { reference: name.to_uppercase(), ..int(name, 0) };
    let add = node("r = Add p q", ["a", "b", "c"].map(refer));
    let plain = Function {
        attributes: names("A C"),
        defaults: vec![int("B", 2)],
        ..function("F", graph("p q", [add], "r"))
    };
    let other = Function { overload: "same".into(), ..function("F", graph("p", [], "p")) };
    let calls = [
        node("y = f.F x", [int("A", 1)]),
        Node { overload: "same".into(), ..node("z = f.F y", []) },
        node("w = f.F z z", [int("B", 3)]),
    ];
    let expected = ["y/r = Add(x, _, a=1, b=2)", "w/r = Add(y/r, y/r, b=3)", "return w/r as w"];
    assert_eq!(statements(model(graph("x", calls, "w"), [plain, other])), expected);
}

#[test]
fn expansion_and_nesting_are_limited() {
    let main = || graph("", [node("y = f.F0", [])], "y");
    let endless = function("F0", main());
    assert!(refusal(model(main(), [endless])).ends_with("call each other more than 32 deep"));

    let padding = Attribute { text: Some(vec![0; 1 << 20]), ..int("consumed_inputs", 0) };
    let twice = |i| ["a", "b"].map(|name| node(&format!("{name} = f.F{}", i + 1), []));
    let mut doubling: Vec<_> =
        (0..30).map(|i| function(&format!("F{i}"), graph("", twice(i), "a"))).collect();
    doubling.push(function("F30", graph("", [node("a = Add", [padding])], "a")));
    assert!(refusal(model(main(), doubling)).ends_with("a million nodes or 1 GiB"));

    let wrap = |inner, _| graph("x", [node("y = If x", [body("b", inner)])], "y");
    let nested = |depth| model((0..depth).fold(graph("x", [], "x"), wrap), []);
    assert!(import_bytes(nested(MAX_NESTING)).is_ok());
    assert!(refusal(nested(MAX_NESTING + 2)).ends_with("nested more than 32 deep"));
}

#[test]
fn typed_fields_and_sparse_tensors_become_constants() {
    let read = |tensor| statements(holding(tensor)).remove(0);
    let int32s =
        |code, data: &[i32]| proto::Tensor { int32_data: data.into(), ..stored("w", code, &[2]) };
    assert_eq!(read(int32s(3, &[-1, 2])), "w: i8[2] = [-1, 2]");
    assert_eq!(read(int32s(10, &[0x3c00, 0xc000])), "w: f16[2] = [1.0, -2.0]");
    assert_eq!(
        read(proto::Tensor { uint64_data: vec![7], ..stored("w", 12, &[]) }),
        "w: u32[] = 7"
    );
    assert_eq!(
        refusal(holding(int32s(6, &[1]))),
        "initialiser `w`: i32[2] takes 8 bytes, but the data has 4"
    );
    assert_eq!(
        refusal(holding(stored("w", 8, &[]))),
        "initialiser `w`: element type string is not supported"
    );

    let sparse = |dims: &[i64], indices: &[i64]| {
        let indices = proto::Tensor { int64_data: indices.into(), ..stored("", 7, dims) };
        let tensor = proto::SparseTensor { values: int32s(6, &[5, 6]), indices, dims: vec![2, 2] };
        model(proto::Graph { sparse_initializers: vec![tensor], ..graph("w", [], "w") }, [])
    };
    assert_eq!(statements(sparse(&[2], &[1, 2]))[0], "w: i32[2, 2] = [0, 5, 6, 0]");
    assert_eq!(statements(sparse(&[2, 2], &[0, 1, 1, 1]))[0], "w: i32[2, 2] = [0, 5, 0, 6]");
    assert_eq!(refusal(sparse(&[2], &[1, 4])), "initialiser `w`: index [4] is outside [4]");
}

#[test]
fn int4_is_widened_only_where_that_is_exact() {
    let using = |line| {
        let packed = proto::Tensor { raw_data: vec![0x7f, 0x08].into(), ..stored("w", 22, &[3]) };
        model(proto::Graph { initializers: vec![packed], ..graph("s", [node(line, [])], "y") }, [])
    };
    assert_eq!(statements(using("y = DequantizeLinear w s"))[0], "w: i8[3] = [-1, 7, -8]");
    assert!(refusal(using("y = QuantizeLinear s s w")).contains("`w`: element type int4 is not"));
}

#[cfg(unix)]
#[test]
fn external_data_stays_in_the_models_folder() {
    use std::os::unix::fs::symlink;

    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    ["model/sub", "blobs"].iter().for_each(|folder| fs::create_dir_all(at(folder)).unwrap());
    ["model/sub/in", "blobs/data"].iter().for_each(|file| fs::write(at(file), [1, 2, 3]).unwrap());
    symlink("../blobs/data", at("model/link")).unwrap();
    symlink("../blobs/m.onnx", at("model/cached.onnx")).unwrap();
    let open = |file: &str, location: &str, offset: &str| {
        let entry = |key: &str, value: &str| proto::Entry { key: key.into(), value: value.into() };
        let external_data = vec![entry("location", location), entry("offset", offset)];
        let tensor = proto::Tensor { external_data, is_external: true, ..stored("w", 2, &[2]) };
        fs::write(at(file), holding(tensor)).unwrap();
        open_model(at(file))
            .map(|graph| first_output(&graph).bytes().to_vec())
            .map_err(|e| e.reason)
    };
    assert_eq!(open("model/m.onnx", "sub/in", "1").unwrap(), [2, 3]);
    assert_eq!(open("model/cached.onnx", "link", "0").unwrap(), [1, 2]);
    for (location, offset, reason) in [
        ("sub/in", "2", "has 3 bytes, too few for 2 at offset 2"),
        ("sub", "0", "is not a regular file"),
        ("link", "0", "is a link out of the model's folder"),
        ("../blobs/data", "0", "is outside the model's folder"),
        (at("blobs/data").to_str().unwrap(), "0", "is outside the model's folder"),
    ] {
        let expected = format!("initialiser `w`: external data `{location}`: {reason}");
        assert_eq!(open("model/m.onnx", location, offset).unwrap_err(), expected);
    }
}

fn round_trip(graph: &Graph, write: impl FnOnce(&Graph, &Path)) -> Graph {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.onnx");
    write(graph, &path);
    open_model(path).unwrap()
}

#[test]
fn the_general_form_survives_export_with_and_without_external_data() {
    let graph = text::parse(
        "tenon 1
        graph(x: f32[n, ?], c: bool[]) opset 17 {
          w: f32[1000] = 2
          y: f32[n] = If(c, w, x, a=[1.5], b=\"t\") then_branch(| w, x) {
            w%1: i8[2000] = 3
            x%1 = Add(x, _, w%1, w)
            return x%1
          }
          return y, y, x
        }",
    )
    .unwrap();
    for limit in [usize::MAX, 1000] {
        let again = round_trip(&graph, |graph, path| {
            export::export_within(graph, &Metadata::default(), path, limit).unwrap();
            assert_eq!(path.with_extension("onnx.data").exists(), limit == 1000);
        });
        assert!(structurally_equal(&graph, &again), "{}", text::abridged(&again));
        assert_eq!(again.output_names, graph.output_names);
    }
}

#[test]
fn the_normal_form_is_exported_flat_with_its_outputs_names() {
    let mut graph = text::parse(
        "tenon 1
        graph(x: f32[2]) {
          c: f32[] = 1
          s = Region(x, c, backend=\"b\") body(p, q) { x = Add(p, q); return x }
          return s as y, s as z, x as same, c as k
        }",
    )
    .unwrap();
    tenon_ops::infer_types(&mut graph).unwrap();
    let again = round_trip(&graph, |graph, path| {
        export::export(graph, &Metadata::default(), path).unwrap()
    });
    let expected = "tenon 1
graph(x: f32[2]) opset 21 {
  c: f32[] = 1.0
  y: f32[2] = Add(x, c) from x
  z: f32[2] = Identity(y)
  same: f32[2] = Identity(x)
  k: f32[] = Identity(c)
  return y, z, same, k
}
";
    assert_eq!(again.to_string(), expected);
}
