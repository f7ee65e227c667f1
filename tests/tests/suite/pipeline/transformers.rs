//! Each mode of quantising, and the pruning of heads, on small transformers. ONNX Runtime judges the
//! results, at other sizes than the samples have.

use std::fs;

use assert_cmd::Command;
use serde_json::{Value, json};
use tenon_tests::{Sandbox, printed, repository, test_python};

use super::{Project, figure, stage};

/// A project with the models and the samples of `small_transformers.py`.
struct Small {
    project: Project,
    model: &'static str,
    /// The samples to learn from, and those to check on.
    data: [&'static str; 2],
}

impl Small {
    fn new(model: &'static str, data: [&'static str; 2]) -> Self {
        let small = Self { project: Project(Sandbox::default()), model, data };
        small.python(&["make", "."]);
        small
    }

    fn encoder() -> Self {
        Self::new("encoder.onnx", ["seen", "unseen"])
    }

    fn decoder() -> Self {
        Self::new("decoder.onnx", ["seen", "texts"])
    }

    fn python(&self, arguments: &[&str]) -> String {
        let mut python = Command::new(test_python());
        python.arg(repository().join("tests/pipelines/small_transformers.py")).args(arguments);
        printed(python.current_dir(self.project.0.path("")))
    }

    fn file(&self, text: &str) -> String {
        let (model, [samples, checks]) = (self.model, self.data);
        format!("model = '{model}'; {text}; [dataset]; path = '{samples}'; validation = '{checks}'")
    }

    /// The pipeline's report, and what ONNX Runtime makes of its result.
    #[track_caller]
    fn run(&self, text: &str) -> (Value, Value) {
        let report = self.project.run(&self.file(text));
        let verdict = self.python(&["judge", self.model, "w/export/model.onnx", self.data[1]]);
        (report, serde_json::from_str(&verdict).unwrap())
    }

    fn edges(&self, tool: &str) -> Vec<Value> {
        self.project.json(&format!("w/plans/{tool}.json"))["edges"].as_array().unwrap().clone()
    }
}

#[track_caller]
fn number(verdict: &Value, key: &str) -> f64 {
    verdict[key].as_f64().unwrap()
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn an_encoder_is_quantised_dynamically_with_its_table_and_its_outliers_moved() {
    let small = Small::encoder();
    let (report, verdict) = small.run("min_cosine = 0.999; [quantise]");
    assert_eq!(stage(&report, "quantise")["mode"], "dynamic");
    assert!(verdict["is_standard"] == true && verdict["ops"]["MatMulInteger"] == 6, "{verdict}");
    assert!(number(&verdict, "share") < 0.3 && number(&verdict, "error") < 0.03, "{verdict}");
    let [ours, theirs] = [figure(&report, "compile", "cosine"), number(&verdict, "cosine")];
    assert!((ours - theirs).abs() < 0.2 * (1. - theirs), "{ours} {theirs}");

    let (_, plain) = small.run("min_cosine = 0; [quantise]; smooth = false");
    assert!(number(&plain, "error") > 2. * number(&verdict, "error"), "{plain} {verdict}");
    small.project.refuse(
        &small.file("min_cosine = 0.9999; [quantise]; smooth = false"),
        "the cosine is 0.9",
    );
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn smoothing_helps_static_ranges() {
    let small = Small::encoder();
    let [smooth, plain] = [true, false].map(|smooth| {
        let text = format!("min_cosine = 0; [quantise]; mode = 'static'; smooth = {smooth}");
        let (report, verdict) = small.run(&text);
        assert_eq!(stage(&report, "quantise")["mode"], "static");
        number(&verdict, "error")
    });
    assert!(2. * smooth < plain, "{smooth} {plain}");
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn blocks_are_packed_in_both_forms_and_a_search_mixes_their_widths() {
    let small = Small::encoder();
    let (report, standard) = small.run("min_cosine = 0.98; [quantise]; nbits = 4");
    assert_eq!(stage(&report, "quantise")["mode"], "weights");
    assert!(standard["is_standard"] == true && number(&standard, "share") < 0.18, "{standard}");
    let explain = ["explain", "w/export/model.onnx", "--inputs=unseen/0.npz"];
    assert!(printed(small.project.0.tenon().args(explain)).contains("6 BlockMatMul"));

    let (_, own) = small.run("min_cosine = 0.98; [quantise]; nbits = 4; form = 'onnxruntime'");
    assert!(own["ops"]["MatMulNBits"] == 6 && own["ops"]["GatherBlockQuantized"] == 1, "{own}");
    assert!((number(&own, "error") / number(&standard, "error") - 1.).abs() < 0.1, "{own}");

    let (_, wide) = small.run("min_cosine = 0.999; [quantise]; mode = 'weights'; block_size = 64");
    let (_, mixed) =
        small.run("min_cosine = 0; [quantise]; block_size = 32; search = { min_cosine = 0.9998 }");
    let widths: Vec<_> = small.edges("quantise").iter().map(|it| it["nbits"].clone()).collect();
    assert!(widths.contains(&json!(4)) && widths.contains(&json!(8)), "{widths:?}");
    for verdict in [&wide, &mixed] {
        assert!(number(verdict, "error") < number(&standard, "error"), "{verdict}");
        assert!(number(verdict, "share") > number(&standard, "share"), "{verdict}");
    }
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn f16_keeps_a_mask_and_an_epsilon_in_f32() {
    let small = Small::encoder();
    let (_, verdict) = small.run("min_cosine = 0.9999; [quantise]; mode = 'f16'");
    assert!(number(&verdict, "share") < 0.52 && number(&verdict, "error") < 5e-3, "{verdict}");
    let edges = small.edges("quantise");
    let nbits = |node: &str| &edges.iter().find(|it| it["consumer"] == node).unwrap()["nbits"];
    assert_eq!([nbits("hide"), nbits("query")], [-1, 16]);
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn a_decoder_needs_only_tokens_and_stores_its_tied_table_once() {
    let small = Small::decoder();
    for (keys, mode, share, error) in [
        ("", "weights", 0.3, 0.03),
        ("nbits = 4", "weights", 0.17, 0.3),
        ("nbits = 4; form = 'standard'", "weights", 0.17, 0.3),
        ("mode = 'dynamic'", "dynamic", 0.28, 0.1),
        ("mode = 'f16'", "f16", 0.52, 5e-3),
    ] {
        let (report, verdict) =
            small.run(&format!("max_perplexity_gain = 0.5; [quantise]; {keys}"));
        assert_eq!(stage(&report, "quantise")["mode"], mode);
        assert!(
            number(&verdict, "share") < share && number(&verdict, "error") < error,
            "{keys}: {verdict}"
        );
        for (index, name, tolerance) in [(0, "baseline", 1e-4), (1, "compile", 1e-2)] {
            let expected = verdict["perplexities"][index].as_f64().unwrap();
            let ours = figure(&report, name, "perplexity");
            assert!((ours / expected - 1.).abs() < tolerance, "{keys}: {ours} {expected}");
        }
    }
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn pruning_removes_heads_and_feed_forward_channels_and_keeps_sizes_free() {
    let small = Small::encoder();
    let (_, verdict) = small.run("min_cosine = 0; [prune]; density = 0.75");
    let edges = small.edges("prune");
    let kept = |node: &str| {
        let keep = &edges.iter().find(|it| it["consumer"] == node).unwrap()["keep"];
        serde_json::from_value::<Vec<usize>>(keep.clone()).unwrap()
    };
    assert_eq!(["query", "merge", "up", "down"].map(|node| kept(node).len()), [48, 64, 96, 64]);
    assert!(kept("key") == kept("query") && kept("value") == kept("query"));
    assert!(kept("query").chunks(16).all(|head| head[0] % 16 == 0 && head[15] == head[0] + 15));
    assert!(number(&verdict, "cosine") > 0.7, "{verdict}");
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn what_does_not_fit_a_transformer_is_found_before_any_work() {
    let small = Small::encoder();
    for (text, expected) in [
        ("max_perplexity_gain = 0.1; [quantise]", "which has no logit for the token"),
        ("min_cosine = 2; [quantise]", "`min_cosine` is from -1 to 1"),
        ("min_cosine = 0; [quantise]; block_size = 24", "`block_size` is one of [16, 32"),
        ("min_cosine = 0; [quantise]; block_size = 256", "no weights can take blocks of 256"),
        ("min_cosine = 0; [quantise]; mode = 'f16'; nbits = 4", "`nbits` is for mode `static`"),
        ("min_cosine = 0; [quantise]; mode = 'dynamic'; [distil]", "put `distil` first"),
    ] {
        small.project.refuse(&small.file(text), expected);
        assert_eq!(fs::read_dir(small.project.0.path("w/cache")).unwrap().count(), 0, "{text}");
    }
}
