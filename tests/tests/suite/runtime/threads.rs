//! How the default backend shares out its work, judged by the lists of tasks that it logs.

use std::fmt::Write;
use std::path::Path;

use tenon_manager::{Need, Services};
use tenon_tests::{CPU_PATHS, Sandbox, bundled_registry, processor_has, tenon, zoo_model};

#[test]
fn it_is_the_first_default_backend() {
    let backends = bundled_registry().backends(None, &[], &Services::new(1), Need::Run).unwrap();
    assert_eq!(backends[0].name(), "cpu");
}

/// The busiest thread's work over its fair share, if every kernel waits for the one before and each
/// thread keeps the range of tasks that the pool first gives it.
fn imbalance(log: &str, threads: usize) -> f64 {
    let (mut busiest, mut total) = (0, 0);
    for (_, list) in
        log.lines().filter(|it| it.contains("tasks of ")).filter_map(|it| it.rsplit_once(": "))
    {
        let tasks: Vec<usize> = serde_json::from_str(list).unwrap();
        let start = |seat: usize| seat * (tasks.len() / threads) + seat.min(tasks.len() % threads);
        let load = |seat: usize| tasks[start(seat)..start(seat + 1)].iter().sum::<usize>();
        busiest += (0..threads).map(load).max().unwrap();
        total += tasks.iter().sum::<usize>();
    }
    assert!(total > 0, "{log}");
    (busiest * threads) as f64 / total as f64
}

#[track_caller]
fn assert_balanced(model: &Path, inputs: Option<&Path>) {
    let widest = CPU_PATHS.iter().find(|path| processor_has(path.flags)).unwrap();
    for threads in [16, 64] {
        let mut run = tenon();
        run.arg("run").arg(model).args(["--backends=cpu", "--option=cpu.log_tasks=true"]);
        run.args(inputs.iter().flat_map(|&inputs| [Path::new("--inputs"), inputs]));
        let output = run.arg(format!("--threads={threads}")).unwrap();
        let imbalance = imbalance(str::from_utf8(&output.stderr).unwrap(), threads);
        assert!(imbalance <= 1.25, "{threads} threads of {}: {imbalance}", widest.isa);
    }
}

#[test]
#[ignore = "needs the zoo"]
fn many_threads_share_a_cnn_and_an_encoder_evenly() {
    for folder in ["resnet50", "minilm"].map(zoo_model) {
        assert_balanced(&folder.join("model.onnx"), Some(&folder.join("inputs.npz")));
    }
}

/// One layer of SmolLM2-135M for the token after 1,024. The real model also has a product with its
/// vocabulary, which divides better than any of these.
#[test]
fn many_threads_share_a_decoding_step_evenly() {
    let mut text = "tenon 1 graph(x: f32[1,1,576]) opset 23 {\n".to_string();
    for (name, shape) in [
        ("scale", &[576][..]),
        ("qkv", &[576, 960]),
        ("out", &[576, 576]),
        ("gate", &[576, 1536]),
        ("up", &[576, 1536]),
        ("down", &[1536, 576]),
        ("keys", &[1, 3, 1024, 64]),
        ("values", &[1, 3, 1024, 64]),
    ] {
        let count: usize = shape.iter().product();
        writeln!(
            text,
            "{name}_n: f32[] = {count}; {name}_s: i64[{}] = {shape:?}; {name}_0: f32[] = 0
             {name}_1: f32[] = 1; {name}_k: f32[] = {}e-9; {name}_r = Range({name}_0, {name}_n, {name}_1)
             {name}_m = Mul({name}_r, {name}_k); {name} = Reshape({name}_m, {name}_s)",
            shape.len(),
            name.len(),
        )
        .unwrap();
    }
    text += "n = RMSNormalization(x, scale); p = MatMul(n, qkv); sizes: i64[2] = [576, 384]
             q, new = Split(p, sizes, axis=2); split: i64[4] = [1, 9, 1, 64]; heads = Reshape(q, split)
             a = Attention(heads, keys, values); joined: i64[3] = [1, 1, 576]; j = Reshape(a, joined)
             o = MatMul(j, out); h = Add(o, x); m = RMSNormalization(h, scale); g = MatMul(m, gate)
             s = Sigmoid(g); active = Mul(g, s); u = MatMul(m, up); both = Mul(active, u)
             d = MatMul(both, down); y = Add(d, h); return y, new }";
    let sandbox = Sandbox::default();
    assert_balanced(&sandbox.write("step.txt", text), None);
}
