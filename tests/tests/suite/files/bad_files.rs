//! Damaged, foreign and mismatched files give an error that names them, and never a panic.

use std::fs;

use tenon_formats::{open_model, read_npz, write_npz};
use tenon_ir::{Tensor, text};
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::Sandbox;

const MODEL: &str = "tenon 1
graph(x: f32[n, 2, 3], pick: i64[]) opset 18 {
  w: f32[2, 2, 2] = [1, 2, 3, 4, 5, 6, 7, 8]
  shape: i64[2] = [-1, 4]
  one: i64[] = 1
  c = Conv(x, w, pads=[1, 1], strides=[1]) from conv
  r = Reshape(c, shape)
  a, b = Split(r, axis=1, num_outputs=2)
  step = Div(one, pick) from divide
  g = Gather(a, pick) from lookup
  big = Greater(step, one)
  y: f32[?] = If(big, b, g) then_branch(| b, g) {
    s = Sum(g, g)
    return s
  } else_branch(| b, g) {
    m = MatMul(b, g)
    s = Softmax(m, axis=-1)
    return s
  }
  return y
}";

fn inputs(shape: [usize; 3], pick: i64) -> Vec<(String, Tensor)> {
    let x = Tensor::new(shape, &vec![1f32; shape.iter().product()]).unwrap();
    vec![("x".into(), x), ("pick".into(), Tensor::scalar(pick))]
}

/// A sandbox with `model.txt`, `model.onnx` and `inputs.npz`.
fn files() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("model.txt", MODEL);
    tenon_formats::onnx::export(
        &text::parse(MODEL).unwrap(),
        &Default::default(),
        sandbox.path("model.onnx"),
    )
    .unwrap();
    write_npz(sandbox.path("inputs.npz"), &inputs([1, 2, 3], 1)).unwrap();
    sandbox
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, arguments: &str, reason: &str) {
    let run = sandbox.tenon().arg("run").args(arguments.split(' ')).assert().code(1);
    let message = String::from_utf8_lossy(&run.get_output().stderr);
    assert!(message.contains(reason), "{message}");
}

#[test]
fn a_file_that_is_no_model_is_named() {
    let sandbox = files();
    let whole = fs::read(sandbox.path("model.onnx")).unwrap();
    sandbox.write("cut.onnx", &whole[..whole.len() / 2]);
    sandbox.write("empty.onnx", "");
    sandbox.write("lfs.onnx", "version https://git-lfs.github.com/spec/v1\nsize 1\n");
    sandbox.write("model.ort", b"\x14\0\0\0ORTM\0\0\x0a\0");
    sandbox.write("model.gguf", b"GGUF\x03\0\0\0");
    sandbox.write("model.safetensors", b"\x02\0\0\0\0\0\0\0{}");
    sandbox.write("typo.txt", MODEL.replace("Reshape(c,", "Reshape(q,"));
    sandbox.write("odd.txt", MODEL.replace("Conv(", "Convolve(").replace("Div(", "Over("));
    for (file, reason) in [
        ("cut.onnx", "is cut short, or is not an ONNX model"),
        ("inputs.npz", "is cut short, or is not an ONNX model"),
        ("empty.onnx", "is not an ONNX model"),
        ("lfs.onnx", "is a Git LFS pointer"),
        ("model.ort", "is in ONNX Runtime's own `.ort` format: give Tenon the `.onnx` file"),
        ("model.gguf", "is a GGUF file"),
        ("model.safetensors", "is a safetensors file"),
        ("none.onnx", "No such file"),
        (".", "is not a regular file"),
        ("typo.txt", "line 7, column 15: `q` is not defined"),
        ("odd.txt", "these operators are not supported:\n  Convolve (opset 18) at `conv`\n  Over"),
    ] {
        assert_refused(&sandbox, file, &format!("{file}: {reason}"));
    }
}

#[test]
fn a_model_in_one_processors_layout_is_named() {
    let sandbox = files();
    sandbox.write("blocked.txt", MODEL.replace("Conv(", "\"com.microsoft.nchwc::Conv\"("));
    assert_refused(&sandbox, "blocked.txt", "save it again at the level `ORT_ENABLE_EXTENDED`");
}

#[test]
fn packed_weights_and_rotary_tables_that_do_not_fit_name_the_node() {
    let product = "com.microsoft::MatMulNBits(x, w, s, K=48, block_size=16,";
    for (node, reason) in [
        (&*format!("{product} N=3)"), "B is u8[2, 3, 8], but the attributes ask for [3, 24]"),
        (
            &format!("{product} N=2, bits=8)"),
            "B is u8[2, 3, 8], but the attributes ask for [2, 48]",
        ),
        (
            "com.microsoft::GroupQueryAttention(x, _, _, _, _, last, total, table, table, \
             num_heads=1, kv_num_heads=1, do_rotary=1)",
            "a sequence of 5 is longer than its rotary table of 4",
        ),
    ] {
        let sandbox = Sandbox::default();
        let model = format!(
            "tenon 1 graph(x: f32[1, 5, 48]) opset 21 {{
               w: u8[2, 3, 8] = 0; s: f32[2, 3] = 1
               last: i32[1] = 4; total: i32[] = 5; table: f32[4, 8] = 1
               y = {node} from layer; return y
             }}"
        );
        sandbox.write("model.txt", model);
        assert_refused(&sandbox, "model.txt", &format!("`layer`: {reason}"));
    }
}

#[test]
fn inputs_that_do_not_fit_name_the_input_or_the_node() {
    let sandbox = files();
    let mut misnamed = inputs([1, 2, 3], 1);
    misnamed[0].0 = "image".into();
    for (inputs, reason) in [
        (inputs([1, 2, 3], 1)[..1].to_vec(), "`pick`"),
        (misnamed, "f32[n, 2, 3]"),
        (inputs([1, 3, 2], 1), "input `x` must be f32[n, 2, 3], but is f32[1, 3, 2]"),
        (inputs([1, 2, 3], 0), "Div `divide`"),
        (inputs([1, 2, 3], 9), "`lookup`: index 9"),
    ] {
        write_npz(sandbox.path("in.npz"), &inputs).unwrap();
        assert_refused(&sandbox, "model.onnx --inputs in.npz", reason);
    }
    assert_refused(
        &sandbox,
        "model.onnx --inputs model.txt",
        "model.txt: is cut short, or is none of `.npz`",
    );
    let output = "model.onnx --inputs inputs.npz --outputs none/out.npz";
    assert_refused(&sandbox, output, "none/out.npz: there is no folder");
}

#[test]
fn a_shape_too_large_to_allocate_names_its_node() {
    let sandbox = Sandbox::default();
    let model = "tenon 1
        graph(x: f32[]) opset 17 {
          shape: i64[2] = 4294967296
          y = Expand(x, shape) from grow
          return y
        }";
    sandbox.write("model.txt", model);
    assert_refused(
        &sandbox,
        "model.txt",
        "Expand `grow`: f32[4294967296, 4294967296] is too large",
    );
}

/// Gives `open` damaged copies of a file, of which it must take some and refuse some.
fn damage(name: &str, open: impl Fn(&std::path::Path) -> bool) {
    let (sandbox, mut rng) = (files(), fastrand::Rng::with_seed(1));
    let whole = fs::read(sandbox.path(name)).unwrap();
    let taken = (0..2000).filter(|_| {
        let mut bytes = whole.clone();
        tenon_tests::mutate(&mut bytes, &[], &mut rng);
        open(&sandbox.write("damaged", bytes))
    });
    assert!((1..2000).contains(&taken.count()));
}

#[test]
fn damaged_models_run_or_are_refused() {
    let runs = |path: &std::path::Path| {
        let Ok(graph) = open_model(path) else { return false };
        let again = text::parse(&graph.to_string()).unwrap();
        assert!(tenon_ir::structurally_equal(&graph, &again), "{graph}");
        let session = Session::new(graph, SessionOptions::default());
        session.and_then(|session| session.run(&inputs([1, 2, 3], 1))).is_ok()
    };
    damage("model.onnx", runs);
    damage("model.txt", runs);
}

#[test]
fn damaged_arrays_are_refused_or_unchanged() {
    damage("inputs.npz", |path| {
        let Ok(arrays) = read_npz(path) else { return false };
        let whole = inputs([1, 2, 3], 1);
        assert!(arrays.iter().all(|(_, got)| whole.iter().any(|(_, tensor)| tensor == got)));
        true
    });
}
