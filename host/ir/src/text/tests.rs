//! Tests of the text form.

use super::{abridged, is_text, parse};
use crate::{Attr, DType, Graph, MAX_NESTING, Tensor, TensorType, structurally_equal, verify};

const GENERAL: &str = r#"tenon 1
graph(x: f32[batch, ?, "a b"], "0": bool[], rest: i64) opset 17 {
  limit: f32[] = 6.0
  y = Clip(x, _, limit) from "a \"clip\"\u{a}"
  %1, y%2 = Split(y, axis=-1, to=f16) from a, b
  z = If("0", y%2) then_branch(| y) {
    return y as out
  } else_branch(| y) {
    e = com.example::Odd(y, a=[], b=[1.0, NaN, 0x7fc00001], c=["x"], d="")
    return e
  }
  k: i8[2] = [-128, 127]
  return z, z as again, k, x
}
"#;

const NORMAL: &str = "tenon 1
graph(x: f32[1, 2, 3, 4] layout [0, 2, 3, 1]) {
  y: f32[1, 2, 3, 4] = Region(x, backend=\"a\") from Gemm(fc) body(x: f32[1, 2, 3, 4]) {
    %1: f32[1, 2, 3, 4] = Relu(x)
    return %1 as y
  }
  return y
}
";

fn error(statements: &str) -> String {
    parse(&format!("tenon 1\ngraph(x) {{\n{statements}\n}}")).unwrap_err().to_string()
}

#[test]
fn printing_gives_back_what_was_parsed() {
    for text in [GENERAL, NORMAL] {
        let graph = parse(text).unwrap();
        verify(&graph).unwrap();
        assert_eq!(graph.to_string(), text);
    }
}

#[test]
fn what_is_left_out_is_implied() {
    let (general, normal) = (parse(GENERAL).unwrap(), parse(NORMAL).unwrap());
    assert!(general.is_absent(general.nodes()[0].inputs[1]));
    assert_eq!(general.nodes()[1].attrs.require::<Attr>("to").unwrap(), Attr::Int(10));
    let branch = &general.nodes()[2].bodies[1];
    assert_eq!((branch.captures, branch.graph.opset), (1, Some(17)));
    assert_eq!(general.nodes()[2].name(), "z");
    assert_eq!(normal.nodes()[0].captures(), 1);
}

#[test]
fn marks_comments_and_line_ends_do_not_count() {
    let text = format!("\u{feff}# a model\n\n{}", NORMAL.replace('\n', " # note\r\n"));
    assert!(is_text(text.as_bytes()) && !is_text(b"\x08\x07tenon"));
    assert!(structurally_equal(&parse(&text).unwrap(), &parse(NORMAL).unwrap()));
}

#[test]
fn constants_keep_every_bit() {
    let edges = [0x00, 0xff, 0x7f, 0x80, 0x01, 0xf8];
    let bytes: Vec<u8> = (0..800_usize).map(|i| edges[(i * i / 7 + i / 16) % 6]).collect();
    for (&dtype, len) in DType::ALL.iter().flat_map(|dtype| [0, 64, 100].map(|len| (dtype, len))) {
        let ty = TensorType::new(dtype, [len]);
        let tensor = Tensor::from_bytes(ty, &bytes[..len * dtype.size()]).unwrap();
        let mut graph = Graph::normal();
        let constant = graph.add_constant("c", tensor);
        graph.add_output("c", constant);
        assert!(structurally_equal(&graph, &parse(&graph.to_string()).unwrap()), "{graph}");
        assert_eq!(abridged(&graph).to_string().contains("= ..."), len == 100);
    }
}

#[test]
fn one_number_fills_a_tensor() {
    let graph = parse("tenon 1\ngraph() { c: i16[3] = -2; return c }").unwrap();
    assert_eq!(graph.constant(graph.outputs[0]).unwrap().to_vec::<i16>().unwrap(), [-2; 3]);
}

#[test]
fn errors_give_their_place() {
    for (statements, message) in [
        ("y = Relu(q)", "line 3, column 10: `q` is not defined above, in this graph"),
        ("x = Relu(x)", "line 3, column 1: `x` is defined twice"),
        ("c: u8[2] = [1, 256]", "line 3, column 16: expected one u8, found `256]`"),
        ("c: u8[2] = [1]", "line 3, column 12: u8[2] has 2 elements, not 1"),
        ("y = A(a=1, a=2)", "line 3, column 12: attribute `a` is given twice"),
        ("y layout [0, 0] = A()", "line 3, column 10: a layout lists each axis once"),
        ("y = A(\"x)", "line 3, column 7: unclosed quote"),
        ("y = A()", "line 4, column 1: expected `return`, found `}`"),
    ] {
        assert_eq!(error(statements), message);
    }
    assert!(parse("tenon 2").unwrap_err().message.contains("version 2"));
    assert!(error(&"y = A() b() {\n".repeat(MAX_NESTING + 1)).contains("nested more than"));
}
