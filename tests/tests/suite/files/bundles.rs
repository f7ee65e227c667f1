//! `tenon compile`, and what opening its bundle does.

use std::fs;

use tenon::Choices;
use tenon_formats::{Model, read_npz};
use tenon_manager::{Need, Services};
use tenon_passes::PassContext;
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{Sandbox, bundled_registry, failure, printed, tenon};
use tenon_tools::compare;

/// Its weights are large enough to be keyed by their history, and it folds a batch norm.
fn network(batch: &str) -> String {
    let weights: Vec<_> = (0..16 * 16 * 9).map(|at| (at * 37 % 19) as f32 / 50. - 0.2).collect();
    format!(
        "tenon 1 graph(x: f32[{batch}, 16, 9, 9]) opset 17 {{
           w: f32[16, 16, 3, 3] = {weights:?}; one: f32[16] = 1.5
           c = Conv(x, w, pads=[1, 1, 1, 1]); n = BatchNormalization(c, one, one, one, one)
           r = Relu(n) from active; y = Add(r, x); return y }}"
    )
}

fn command(sandbox: &Sandbox, arguments: &str) -> assert_cmd::Command {
    let mut command = tenon();
    command.current_dir(sandbox.path("")).args(arguments.split(' '));
    command
}

fn compiled(batch: &str, options: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("m.txt", network(batch));
    printed(&mut command(&sandbox, &format!("compile m.txt -o m.tenon {options}")));
    sandbox
}

/// Checks the bundle against the model on `reference`, and gives what running it printed.
fn check(sandbox: &Sandbox, shape: &str, options: &str) -> String {
    let run = |rest: &str| printed(&mut command(sandbox, &format!("run --shape=x={shape} {rest}")));
    run("m.txt --backends=reference --outputs=expected.npz");
    let said = run(&format!("m.tenon --outputs=got.npz {options}"));
    let [got, expected] = ["got.npz", "expected.npz"].map(|it| read_npz(sandbox.path(it)).unwrap());
    assert!(compare(&got[0].1, &expected[0].1).is_within(None), "{options}");
    said
}

#[test]
fn a_bundle_is_right_with_its_own_kernels_and_with_others() {
    let sandbox = compiled("1", "--backends=cpu");
    for options in ["--strict", "--option=cpu.isa=portable", "--backends=reference", "--threads=3"]
    {
        check(&sandbox, "1x16x9x9", options);
    }
    check(&compiled("batch", "--backends=cpu"), "3x16x9x9", "--strict");
}

#[test]
fn weights_are_packed_again_only_for_other_kernels() {
    let (sandbox, registry) = (compiled("1", "--backends=cpu"), bundled_registry());
    let packs = |options: &[&str]| {
        let (mut choices, services) = (Choices::default(), Services::new(0));
        choices.options = options.iter().map(|it| it.to_string()).collect();
        let model = Model::open(sandbox.path("m.tenon"), Default::default(), &registry).unwrap();
        let places = (&registry, &services);
        let options =
            SessionOptions::for_model(&choices, &model, PassContext::default(), places, Need::Run)
                .unwrap();
        let inputs = tenon_tools::random_inputs(&model.graph, &[]).unwrap();
        Session::new(model.graph, options).unwrap().run(&inputs).unwrap();
        services.packs()
    };
    assert_eq!(packs(&[]), 0);
    assert!(packs(&["cpu.isa=portable"]) > 0 || !cfg!(target_arch = "x86_64"));
}

#[test]
fn a_bundle_keeps_its_placement_and_names_an_absent_plugin() {
    let sandbox = compiled("1", "--backends=cpu,example --place=active=example");
    assert!(check(&sandbox, "1x16x9x9", "--strict").contains("example"));
    let said = failure(sandbox.tenon().args(["run", "m.tenon"]));
    assert!(said.contains("the bundle needs its backends") && said.contains("`example`"), "{said}");
}

#[test]
fn a_cut_damaged_or_newer_bundle_is_refused() {
    let sandbox = compiled("1", "--backends=cpu");
    let whole = fs::read(sandbox.path("m.tenon")).unwrap();
    let changed = |at: usize| [&whole[..at], &[whole[at] + 1], &whole[at + 1..]].concat();
    for (bytes, expected) in [
        (whole[..20].to_vec(), "is cut short"),
        (whole[..whole.len() - 1].to_vec(), "is cut short"),
        (changed(100), "its checksum is wrong"),
        (changed(8), "format is 2, and this Tenon reads format 1"),
    ] {
        sandbox.write("bad.tenon", bytes);
        let said = failure(&mut command(&sandbox, "run bad.tenon"));
        assert!(said.contains("bad.tenon") && said.contains(expected), "{said}");
    }
}
