//! The manual's code is the examples' own, and the checked-in header is the generated one.

use std::fs;

use tenon_formats::open_model_with;
use tenon_tests::{Sandbox, bundled_registry, repository};

use super::{floats, run};

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

#[test]
fn the_manuals_code_is_in_the_examples_or_runs() {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let files =
        ["src/lib.rs", "src/ge_glu.rs", "c/polynomial.c", "../../manifests/example-ops.toml"];
    let examples =
        squeezed(&files.map(|file| read(&format!("plugins/example-ops/{file}"))).concat());
    let manual = read("docs/custom-operators.md");
    let mut checked = 0;
    for block in manual.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("rust" | "c" | "toml", code) => assert!(examples.contains(&squeezed(code)), "{code}"),
            ("text", model) => {
                let sandbox = Sandbox::default();
                let graph =
                    open_model_with(sandbox.write("m", model), &bundled_registry()).unwrap();
                let x = floats(&[1, 8], &[1., 2., 3., 4., 0., 10., -10., 20.]);
                assert_eq!(run(graph, x).unwrap(), [0., 20., 0., 80.]);
            }
            _ => continue,
        }
        checked += 1;
    }
    assert!(checked >= 7);
}

#[test]
fn the_examples_header_is_generated_from_their_manifest() {
    let header = bundled_registry().find("example-ops").unwrap().manifest().unwrap().c_header();
    assert_eq!(read("plugins/example-ops/c/example_ops.h"), header);
}
