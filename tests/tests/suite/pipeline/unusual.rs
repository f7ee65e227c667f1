//! Models that share their weights, hold masks in tables, or use sequences, bodies or angles.

use std::fs;

use tenon::Tensor;
use tenon_formats::write_npz;
use tenon_runtime::{Session, SessionOptions};

use super::{Project, numbers};

fn matrix(name: &str, [rows, columns]: [usize; 2]) -> String {
    let random = &mut fastrand::Rng::with_seed(name.bytes().map(u64::from).sum());
    let numbers = Vec::from_iter(numbers(rows * columns, random).into_iter().map(|it| it / 4.));
    format!("{name}: f32[{rows}, {columns}] = {numbers:?}\n")
}

/// A project whose model has these statements, and whose input is four tokens below 16.
fn of_tokens(statements: &str) -> Project {
    let model = format!("tenon 1 graph(ids: i64[1, 4]) opset 17 {{ {statements} }}");
    let project = Project::of(&model, &[1]);
    let ids = Tensor::new([8, 4], &Vec::from_iter((0..32i64).map(|it| it * 7 % 16))).unwrap();
    write_npz(project.0.path("data.npz"), &[("ids".into(), ids)]).unwrap();
    project
}

const TABLE: [usize; 2] = [1024, 48];
const TABLE_ELEMENTS: u64 = (TABLE[0] * TABLE[1]) as u64;

fn tied() -> Project {
    let weights = [matrix("t", TABLE), matrix("a", [48, 64]), matrix("b", [64, 48])].concat();
    of_tokens(&format!(
        "{weights} e = Gather(t, ids); u = MatMul(e, a); r = Relu(u); d = MatMul(r, b); h = Add(d, e)
         w = Transpose(t, perm=[1, 0]); y: f32[1, 4, 1024] = MatMul(h, w); return y"
    ))
}

fn exported_bytes(project: &Project) -> u64 {
    fs::metadata(project.0.path("w/export/model.onnx")).unwrap().len()
}

#[test]
fn a_tied_table_is_stored_once() {
    let project = tied();
    // No block of 32 divides the table's rows.
    for (tools, bytes) in [("[prune]", 4), ("[quantise]; mode = 'weights'; nbits = 4", 1)] {
        project.run(&format!("max_error = 10; {tools}"));
        assert!(exported_bytes(&project) < 3 * bytes * TABLE_ELEMENTS / 2, "{tools}");
    }
}

#[test]
#[ignore = "needs PyTorch: run scripts/test"]
fn distilling_leaves_a_table_tied() {
    let project = tied();
    project.run("max_error = 10; [prune]; [distil]; epochs = 3");
    assert!(exported_bytes(&project) < 6 * TABLE_ELEMENTS);
}

#[test]
fn weights_that_layers_share_are_stored_once() {
    let layer = |n: usize| format!("w{n} = Identity(w); x{} = MatMul(x{n}, w{n})\n", n + 1);
    let (w, layers) = (matrix("w", [128, 128]), String::from_iter((0..8).map(layer)));
    let project = Project::of(
        &format!(
            "tenon 1 graph(x: f32[1, 128]) opset 17 {{ {w} x0 = Relu(x); {layers}
             y: f32[1, 128] = Relu(x8); return y }}"
        ),
        &[16, 128],
    );
    for mode in ["'static'", "'dynamic'; smooth = true", "'weights'"] {
        project.run(&format!("max_error = 0.3; [quantise]; mode = {mode}"));
        assert!(exported_bytes(&project) < 2 * 128 * 128, "{mode}");
    }
}

#[test]
fn a_table_of_masks_stays_in_float_and_a_lone_table_is_quantised() {
    let project = of_tokens(&format!(
        "{} m: f32[16, 48] = -inf; e = Gather(t, ids); mask = Gather(m, ids)
         y: f32[1, 4, 48] = Max(e, mask); return y",
        matrix("t", TABLE)
    ));
    project.run("max_error = 0.02; [quantise]");
    assert!(exported_bytes(&project) < 2 * TABLE_ELEMENTS);
}

#[test]
fn a_layer_may_read_from_a_sequence() {
    let weights = matrix("w", [8, 8]) + &matrix("v", [8, 8]);
    let project = Project::of(
        &format!(
            "tenon 1 graph(x: f32[1, 8]) opset 17 {{ {weights} i: i64[] = 0; s = SplitToSequence(x)
             p = SequenceAt(s, i); h = MatMul(p, w); y: f32[1, 8] = MatMul(h, v); return y }}"
        ),
        &[4, 8],
    );
    project.run("max_error = 10; [prune]");
    project.run("max_error = 0.01; [quantise]; mode = 'f16'");
    project.run("max_error = 0.1; [quantise]; mode = 'dynamic'");
}

#[test]
fn f16_keeps_the_angles_of_late_positions() {
    let project = of_tokens(
        "w: f32[4, 4] = 0.25; f: f32[] = 0.9; p = Cast(ids, to=1); a = Mul(p, f); c = Cos(a)
         y: f32[1, 4] = MatMul(c, w); return y",
    );
    project.run("max_error = 0.01; [quantise]; mode = 'f16'");
    let session = Session::new(project.result(), SessionOptions::default()).unwrap();
    let outputs = session.run(&[("ids", Tensor::new([1, 4], &[3001i64; 4]).unwrap())]).unwrap();
    let got = outputs[0].1.to_vec::<f32>().unwrap()[0];
    assert!((got - (3001f32 * 0.9).cos()).abs() < 2e-3, "{got}");
}

#[test]
fn a_stored_plan_applies_whatever_mode_the_table_would_choose() {
    let project = tied();
    let file = "max_error = 10; [quantise]; plan = 'q.json'";
    project.run(&format!("{file}; mode = 'static'"));
    let before = project.result().to_string();
    project.run(&format!("{file}; block_size = 256"));
    assert!(project.result().to_string() == before);
}

#[test]
fn a_dynamic_input_cannot_be_narrowed() {
    tied().refuse(
        "max_error = 10; [quantise]; mode = 'dynamic'; [[quantise.strategies]]; nbits = 4",
        "has 8 bits",
    );
}
