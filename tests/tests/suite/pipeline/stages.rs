//! The stages, their limits, the workspace and the export.

use std::fs;

use tenon::{Choices, Session, Tensor};
use tenon_formats::{read_npz, write_npz};
use tenon_tests::{Sandbox, custom_text, printed};

use super::{Project, figure, network, numbers, rerun, stage};

const BOTH: &str = "max_error = 10; [prune]; [quantise]";

#[test]
fn a_plain_pipeline_measures_every_stage() {
    let project = Project::new();
    let report = project.run("[compile]; strict = true");
    assert_eq!(rerun(&report), "prepare parse baseline compile export");
    assert_eq!(figure(&report, "baseline", "error"), 0.);
    assert_eq!(stage(&report, "prepare")["backends"], stage(&report, "baseline")["backends"]);
    assert!(
        figure(&report, "compile", "error") < 1e-5 && figure(&report, "compile", "latency_ms") > 0.
    );
    let by_hand = 36 * (8 * 27 + 8 * 72 + 4 * 8) + 4 * 12 * 9 + 5 * 48;
    assert_eq!(stage(&report, "compile")["multiply_adds"], by_hand);
    let size = fs::metadata(project.0.path("w/export/model.onnx")).unwrap().len();
    assert_eq!(stage(&report, "compile")["size_bytes"], size);
}

#[test]
fn reference_computes_the_golden_outputs_if_the_default_backends_differ_from_it() {
    // `cpu` keeps an f16 model's values in f32, where `reference` rounds the small addend away.
    let model = "tenon 1 graph(x: f32[1, 4]) opset 17 {
        big: f16[] = 2048; h = Cast(x, to=10); a = Add(h, big); y: f16[1, 4] = Sub(a, big); return y }";
    let report =
        Project::of(model, &[3, 4]).refuse("[baseline]; backends = ['cpu']", "the error is");
    assert_eq!(stage(&report, "prepare")["backends"], serde_json::json!(["reference"]));
}

#[test]
fn a_cosine_needs_vectors() {
    let model =
        "tenon 1 graph(x: f32[1, 4]) opset 17 { y: i64[1, 1] = ArgMax(x, axis=1); return y }";
    let report =
        Project::of(model, &[3, 4]).refuse("min_cosine = 0.9", "the first output is i64[1, 1]");
    assert_eq!(report["failure"]["stage"], "prepare");
}

#[test]
fn a_change_reruns_only_what_follows_from_it() {
    let project = Project::new();
    let first = project.run(BOTH);
    assert_eq!(rerun(&project.run(BOTH)), "export");
    assert_eq!(rerun(&project.run(&BOTH.replace("10", "9"))), "export");
    assert_eq!(rerun(&project.run(&format!("{BOTH}; [compile]; opt_level = 1"))), "compile export");
    assert_eq!(rerun(&project.run(&format!("{BOTH}; per_channel = false"))), "quantise export");
    let denser = project.run("max_error = 10; [prune]; density = 0.75; [quantise]");
    assert_eq!(rerun(&denser), "prune quantise export");
    assert!(
        figure(&denser, "compile", "multiply_adds") > figure(&first, "compile", "multiply_adds")
    );

    project.0.write("model.txt", network(|name, it| it[0] += f32::from(u8::from(name == "b5"))));
    assert!(rerun(&project.run(BOTH)).starts_with("prepare parse baseline prune quantise"));
}

#[test]
fn a_damaged_cache_is_made_again_and_runs_take_turns() {
    let project = Project::new();
    let error = figure(&project.run(BOTH), "compile", "error");
    for entry in fs::read_dir(project.0.path("w/cache")).unwrap() {
        let model = entry.unwrap().path().join("model.onnx");
        if let Ok(bytes) = fs::read(&model) {
            fs::write(model, &bytes[..bytes.len() / 2]).unwrap();
        }
    }
    let left = project.0.write("w/cache/draft-killed/model.onnx", "half");
    let mut commands = [project.command(BOTH), project.command(BOTH)];
    std::thread::scope(|scope| {
        commands.iter_mut().for_each(|it| drop(scope.spawn(|| printed(it))))
    });
    assert_eq!(figure(&project.json("w/report.json"), "compile", "error"), error);
    assert!(!left.exists());
}

#[test]
fn a_stage_that_misses_a_limit_fails_the_run() {
    let project = Project::new();
    let report = project.refuse("max_error = 1e-3; [quantise]", "`max_error` is 1.00e-3");
    assert_eq!(report["failure"]["stage"], "quantise");
    assert!(
        stage(&report, "quantise")["status"] == "failed"
            && figure(&report, "quantise", "error") > 1e-3
    );

    // The labels are the original's own answers, but for a quarter of them.
    printed(project.0.tenon().args(["run", "model.txt", "--inputs=data.npz", "--outputs=y.npz"]));
    let scores = read_npz(project.0.path("y.npz")).unwrap()[0].1.to_vec::<f32>().unwrap();
    let top = |row: &[f32]| (0..5).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as i64;
    let labels: Vec<_> =
        scores.chunks(5).zip(0..).map(|(row, at)| (top(row) + i64::from(at < 8)) % 5).collect();
    let mut data = read_npz(project.0.path("data.npz")).unwrap();
    data.push(("class".into(), Tensor::new([32], &labels).unwrap()));
    write_npz(project.0.path("labelled.npz"), &data).unwrap();
    let text = "max_accuracy_loss = 0.05; [prune]; density = 0.25; [dataset]; path = 'labelled.npz'; labels = 'class'";
    assert_eq!(
        figure(&project.refuse(text, "the accuracy fell from 0.7500"), "baseline", "accuracy"),
        0.75
    );
}

#[test]
fn mistakes_are_found_before_any_work() {
    let project = Project::new();
    fs::create_dir(project.0.path("empty")).unwrap();
    let wrong = Tensor::new([1, 3, 6, 5], &[0f32; 90]).unwrap();
    write_npz(project.0.path("wrong.npz"), &[("x".into(), wrong)]).unwrap();
    let holed = Tensor::new([2, 3, 6, 6], &[[0f32; 108], [f32::NAN; 108]].concat()).unwrap();
    write_npz(project.0.path("nan.npz"), &[("x".into(), holed)]).unwrap();
    project.0.write("foreign.json", r#"{"format": 1, "tool": "prune", "model": "0", "edges": []}"#);
    project.0.write("mine/notes.txt", "");
    for (text, expected) in [
        ("max_eror = 1", "p.toml, line 2: unknown key `max_eror`: did you mean `max_error`?"),
        ("format = 2", "the format is 2"),
        ("[prune]", "needs `max_error` or `max_accuracy_loss`"),
        ("max_accuracy_loss = 0.1", "needs `dataset.labels`"),
        ("[compile]; backends = ['nope']", "[compile]: there is no plugin `nope`"),
        ("[dataset]; path = 'empty'", "the data set has no sample"),
        ("[dataset]; path = 'wrong.npz'", "wrong.npz: input `x` must be f32[batch, 3, 6, 6]"),
        (
            "max_error = 1; [prune]; [dataset]; path = 'nan.npz'",
            "nan.npz: sample 1: `x` holds a NaN",
        ),
        ("max_perplexity_gain = 0.1", "`max_perplexity_gain`: sample 0: the model has no input"),
        ("[export]; path = 'mine'", "no export wrote it"),
        ("max_error = 1; [prune]; plan = 'foreign.json'", "made for another model"),
        ("max_error = 1; [prune]; density = 0", "`density` is above 0"),
        ("max_error = 1; [[quantise.strategies]]; node = 'stme'", "strategy 1: it matches no edge"),
        ("max_error = 1; [[quantise.strategies]]; density = 0.5", "`density` is not for this tool"),
        ("max_error = 1; [[quantise.strategies]]; method = 'guess'", "unknown variant `guess`"),
    ] {
        assert_eq!(project.refuse(text, expected)["stages"].as_array().unwrap().len(), 1, "{text}");
        assert_eq!(fs::read_dir(project.0.path("w/cache")).unwrap().count(), 0, "{text}");
    }
}

#[test]
fn a_file_with_a_byte_order_mark_and_crlf_gives_the_same() {
    let project = Project::new();
    let mut command = project.command(BOTH);
    printed(&mut command);
    let clean = fs::read_to_string(project.0.path("p.toml")).unwrap();
    project.0.write("p.toml", format!("\u{feff}{}", clean.replace('\n', "\r\n")));
    printed(&mut command);
    assert_eq!(rerun(&project.json("w/report.json")), "export");
}

#[test]
fn the_export_replaces_nothing_of_the_users() {
    let project = Project::new();
    project.run(BOTH);
    let added = ["plans/notes.txt", "data/mine", "main.cpp"].map(|it| format!("w/export/{it}"));
    added.iter().for_each(|path| _ = project.0.write(path, "added"));
    project.run("max_error = 10; [prune]");
    assert!(added.iter().all(|path| project.0.path(path).exists()));
    assert!(!project.0.path("w/export/plans/quantise.json").exists());

    for file in ["pipeline.toml", "model.onnx", "plans/quantise.json"] {
        project.run("max_error = 10; [prune]");
        let path = project.0.write(format!("w/export/{file}"), "precious");
        project.refuse(BOTH, &format!("--force:\n  {file} "));
        assert_eq!(fs::read(&path).unwrap(), b"precious");
        printed(project.command(BOTH).arg("--force"));
        assert_ne!(fs::read(&path).unwrap(), b"precious");
    }
    let again = "model = 'w/export/model.onnx'; max_error = 10; [prune]";
    project.run("max_error = 10; [prune]");
    project.refuse(again, "is the same file as the input");
}

#[test]
fn quantising_an_old_opset_keeps_free_sizes_free() {
    let model = "tenon 1 graph(x: f32[batch, length, 2]) opset 9 {
        w: f32[2, 3] = [1, -1, 0.5, 2, 0, -0.5]
        p = MatMul(x, w); c = Clip(p, min=-0.5); s = Slice(c, starts=[1], ends=[3], axes=[2])
        e = Softmax(s, axis=1); u = Unsqueeze(e, axes=[1])
        y: f32[batch, 1, length] = ReduceSum(u, axes=[3], keepdims=0)
        return y }";
    let project = Project::of(model, &[16, 4, 2]);
    project.run("max_error = 0.05; [quantise]");
    assert_eq!(project.result().opset, Some(13));
    let x =
        [("x", Tensor::new([3, 7, 2], &numbers(42, &mut fastrand::Rng::with_seed(2))).unwrap())];
    let [original, quantised] = ["model.txt", "w/export/model.onnx"].map(|path| {
        let session = Session::load(project.0.path(path), &Choices::default()).unwrap();
        session.run(&x).unwrap().remove(0).1
    });
    assert_eq!(quantised.shape(), [3, 1, 7]);
    let pairs =
        original.to_vec::<f32>().unwrap().into_iter().zip(quantised.to_vec::<f32>().unwrap());
    pairs.for_each(|(a, b)| assert!((a - b).abs() < 0.02, "{a} against {b}"));
}

#[test]
fn blocks_raise_the_operators_that_changed_before_opset_21() {
    let model = "tenon 1 graph(x: f32[1, 2, 4, 16]) opset 17 {
        w: f32[16, 4] = 0.25; grid: f32[1, 1, 2, 2] = [-0.3, 0.2, 0.6, -0.7]
        p = MatMul(x, w); left, right = Split(x, axis=3)
        mean: f32[1, 2, 1, 8] = ReduceMean(right, axes=[2])
        sampled: f32[1, 2, 1, 2] = GridSample(left, grid, mode=\"bicubic\")
        pairs = Transpose(left, perm=[0, 2, 3, 1]); spectrum: f32[1, 4, 8, 2] = DFT(pairs)
        return p, mean, sampled, spectrum }";
    let project = Project::of(model, &[4, 2, 4, 16]);
    project.run("max_error = 1e-3; [quantise]; nbits = 4; block_size = 16");
    assert_eq!(project.result().opset, Some(21));
}

fn with_operator(node: &str) -> Project {
    let weights = |name, count| format!("{name}: f32[4, {count}, 1, 1] = 0.25");
    let body = format!(
        "{}; {}; a = Conv(x, w); b = {node}; y = Conv(b, v); return y",
        weights("w", 4),
        weights("v", 4)
    );
    Project::of(&custom_text("x: f32[1, 4, 5, 5]", &body), &[3, 4, 5, 5])
}

#[test]
fn an_exported_folder_runs_after_it_is_moved() {
    let project = with_operator("@RankFilter(a)");
    let error = figure(
        &project.run("plugins = ['example-ops']; max_error = 1; [quantise]; [track]"),
        "compile",
        "error",
    );
    let elsewhere = Sandbox::default();
    fs::rename(project.0.path("w/export"), elsewhere.path("moved")).unwrap();
    drop(project);
    assert!(
        fs::read_to_string(elsewhere.path("moved/pipeline.toml")).unwrap().contains("$ROOT/plans")
    );
    printed(elsewhere.tenon().args(["pipeline", "moved/pipeline.toml", "--workspace=w"]));
    assert_eq!(figure(&Project(elsewhere).json("w/report.json"), "compile", "error"), error);
}

#[test]
#[ignore = "needs every runtime and g++: run scripts/test"]
fn a_custom_operator_reaches_each_backend_or_is_refused_at_once() {
    let project = with_operator("@Polynomial(a, coefficients=[0.5, 2.], powers=[1, 2])");
    for backend in ["dnnl", "torch", "relax"] {
        let report = project.run(&format!("[compile]; backends = ['{backend}']"));
        assert_eq!(stage(&report, "compile")["status"], "passed", "{backend}");
    }
    let built = "[compile]; backends = ['tensorrt']; build_only = true";
    assert_eq!(stage(&project.run(built), "compile")["status"], "unchecked");
    assert!(project.0.path("w/export/project/model.engine").exists());

    for table in [built, "[baseline]; backends = ['tensorflow']"] {
        let report =
            with_operator("@RankFilter(a)").refuse(table, "takes tenon.example::RankFilter `b`");
        assert_eq!(report["failure"]["stage"], "prepare");
    }
}
