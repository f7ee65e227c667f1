//! What `explain` and `bench` lead with, and `bench --compare`. No test depends on which is faster.

use serde_json::Value;
use tenon_tests::{Sandbox, failure, printed, tenon};

/// Forty products of 2·8·16·16 operations, each with a Relu on 8·16 elements.
fn layers() -> String {
    let layer = |i| format!("p{i} = MatMul(x{i}, w); x{} = Relu(p{i})\n", i + 1);
    let body: String = (0..40).map(layer).collect();
    format!("tenon 1 graph(x0: f32[8, 16]) opset 17 {{ w: f32[16, 16] = 0.06\n{body} return x40 }}")
}

const CLIPPED: &str = "tenon 1 graph(x: f32[1, 8, 6, 6]) opset 17 {
    w: f32[8, 8, 3, 3] = 0.1; low: f32[] = 0; high: f32[] = 6
    conv = Conv(x, w); clip = Clip(conv, low, high); return clip }";

fn said(sandbox: &Sandbox, model: &str, words: &str) -> String {
    printed(tenon().args(words.split(' ')).arg(sandbox.write("m.txt", model)))
}

#[test]
fn the_summaries_fit_a_screen_and_all_gives_the_rest() {
    let sandbox = Sandbox::default();
    let said = |words: &str| said(&sandbox, &layers(), &format!("{words} --backends=example,cpu"));
    let (explained, profiled) = (said("explain"), said("bench --profile --seconds=0"));
    for summary in [&explained, &profiled] {
        assert!(summary.lines().count() <= 24, "{summary}");
        assert!(
            summary.contains("example: MatMul is not supported (`p0` and 39 more)"),
            "{summary}"
        );
    }
    // 4096 and 128 of each 4224 operations.
    assert!(explained.contains("work by backend:  cpu 97.0%, example 3.0%"), "{explained}");
    assert!(explained.contains("work by operator: MatMul 97.0%, Relu 3.0%"), "{explained}");
    assert!(explained.contains("2.4%  MatMul `p0` on cpu"), "{explained}");
    let operators = profiled.lines().find(|line| line.starts_with("time by operator")).unwrap();
    assert!(operators.contains("MatMul") && operators.contains("whole region"), "{profiled}");
    for all in [said("explain --all"), said("bench --profile --all --seconds=0")] {
        assert!((0..40).all(|i| all.contains(&format!("p{i}"))), "{all}");
    }
}

#[test]
fn a_refusal_that_made_no_difference_is_only_listed_under_all() {
    let explain = |words| said(&Sandbox::default(), CLIPPED, words);
    assert!(!explain("explain --backends=cpu,example").contains("Conv is not supported"));
    assert!(explain("explain --backends=cpu,example --all").contains("Conv is not supported"));
}

#[test]
fn a_declined_pattern_has_its_reason() {
    let sandbox = Sandbox::default();
    let explain = |words: &str| said(&sandbox, CLIPPED, &format!("explain --backends=dnnl{words}"));
    assert!(explain("").contains("dnnl.conv: a fused Clip mishandles NaN"), "{}", explain(""));
    assert!(explain(" --all").contains("dnnl.conv of `conv`, `clip`: a fused Clip"));
    assert!(!explain(" --option=dnnl.finite_math=true").contains("declined"));
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn running_finds_the_reorders_inside_a_backend() {
    let sandbox = Sandbox::default();
    let report = said(&sandbox, CLIPPED, "explain --backends=dnnl --run --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    let is_reorder = |copy: &Value| {
        copy["backend"] == "dnnl" && copy["kernel"].as_str().unwrap().starts_with("reorder")
    };
    assert!(report["inner_copies"].as_array().unwrap().iter().any(is_reorder), "{report}");
    let all = said(&sandbox, CLIPPED, "explain --backends=dnnl --run --all");
    assert!(all.contains("copies inside backends\n  dnnl for `conv`: reorder"), "{all}");
}

#[test]
fn backends_are_compared_side_by_side() {
    let sandbox = Sandbox::default();
    sandbox.write("m.txt", layers());
    sandbox.write("other.txt", "tenon 1 graph(x: f32[4]) opset 17 { y = Sin(x); return y }");
    let compare =
        |words: &str| sandbox.shell(&format!("tenon bench --compare --seconds=0 {words}"));
    let results: Value = serde_json::from_str(&printed(&mut compare("m.txt --json"))).unwrap();
    let number = |row: &Value, key: &str| row[key].as_f64().unwrap();
    // This home has no runtimes.
    let [cpu, example] = &results["backends"].as_array().unwrap()[..] else { panic!("{results}") };
    assert_eq!((&cpu["backend"], &example["backend"]), (&"cpu".into(), &"example".into()));
    assert!((number(example, "work_share") - 128. / 4224.).abs() < 1e-9, "{results}");
    let ratio = number(cpu, "median_ms") / number(example, "median_ms");
    assert!((number(example, "speedup") / ratio - 1.).abs() < 1e-9, "{results}");

    let table = printed(&mut compare("other.txt --backends=reference,example,dnnl"));
    for part in ["1.00x", "example    it takes no node of this model", "tenon setup dnnl"] {
        assert!(table.contains(part), "{table}");
    }
    assert!(failure(&mut compare("other.txt --backends=example")).contains("no backend ran"));
    assert!(failure(&mut compare("m.txt --backends=cpu,dnl")).contains("no plugin `dnl`"));
    assert!(failure(&mut compare("m.txt --option=dnnl.typo=1")).contains("typo"));
}
