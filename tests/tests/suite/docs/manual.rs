//! The manual's commands run and print what it shows, and its links lead somewhere.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs};

use tenon::write_npz;
use tenon_manager::Home;
use tenon_tests::{Sandbox, printed, repository, tenon_binary, with_cargo};
use tenon_tools::random_inputs;
use wildmatch::WildMatchPattern;

/// Installing comes first, because its wheel is what the pages' Python imports.
fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|it| it.unwrap().path());
    let mut paths: Vec<_> = docs.filter(|path| path.extension().unwrap() == "md").collect();
    paths.extend(["README.md", "CHANGELOG.md"].map(|name| repository().join(name)));
    paths.sort_by_key(|path| (!path.ends_with("installing.md"), path.clone()));
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The language and the text of each block of code.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// Each command of a `console` block, with the lines that are shown as its output.
fn transcript(block: &str) -> impl Iterator<Item = (&str, &str)> {
    block
        .strip_prefix("$ ")
        .unwrap()
        .split("\n$ ")
        .map(|it| it.split_once('\n').unwrap_or((it, "")))
}

/// Whether `shown` is `output`. In `shown`, `…` stands for any text.
fn shows(shown: &str, output: &str) -> bool {
    let pattern = WildMatchPattern::<'…', '\0'>::new(shown.trim_end());
    pattern.matches(output.trim_end())
}

/// A folder with the files that the manual takes for granted.
fn with_examples() -> Sandbox {
    let sandbox = Sandbox::default();
    for name in ["examples", "scripts", "tests"] {
        symlink(repository().join(name), sandbox.path(name)).unwrap();
    }
    let graph = tenon_formats::open_model(repository().join("tests/models/tiny.txt")).unwrap();
    tenon_formats::onnx::export(&graph, &Default::default(), sandbox.path("model.onnx")).unwrap();
    for (name, rows) in [("in.npz", 1), ("samples.npz", 16)] {
        let inputs = random_inputs(&graph, &[("image".into(), vec![rows, 2, 8, 8])]).unwrap();
        write_npz(sandbox.path(name), &inputs).unwrap();
    }
    let page = fs::read_to_string(repository().join("docs/pipeline.md")).unwrap();
    sandbox.write("pipeline.toml", blocks(&page).next().unwrap().1);
    // Its own home keeps the plugins that it installs apart from other tests.
    symlink(Home::from_env().unwrap().runtimes(), sandbox.path("runtimes")).unwrap();
    sandbox
}

#[test]
#[ignore = "needs every runtime: run scripts/test"]
fn every_command_runs() {
    let (sandbox, mut count) = (with_examples(), 0);
    let path =
        format!("{}:{}", tenon_binary().with_file_name("").display(), env::var("PATH").unwrap());
    let is_left_out = |line: &&str| {
        ["scripts/test", "scripts/benchmark", "# needs a GPU"].iter().any(|it| line.contains(it))
    };
    for (_, page) in pages() {
        for (language, code) in blocks(&page) {
            let scripts = match language {
                "sh" => code.lines().filter(|it| !is_left_out(it)).map(|it| (it, "…")).collect(),
                "console" => transcript(code).collect(),
                "python" => vec![(code, "…")],
                _ => vec![],
            };
            for (script, shown) in scripts {
                let program = if language == "python" {
                    sandbox.path("env/bin/python")
                } else {
                    "bash".into()
                };
                let mut command = sandbox.command(&program);
                // `scripts/check-plugins` runs whole checks.
                let sampled =
                    script.replace("tenon plugin check ", "tenon plugin check --sample=100 ");
                command.args(["-c", &sampled]).env("PATH", &path).env("PROFILE", "dev");
                command.env("URL", format!("file://{}", repository().display()));
                // The manual shows what a machine without a GPU prints.
                command.env("CUDA_VISIBLE_DEVICES", "");
                command.env("CARGO_INSTALL_ROOT", sandbox.path("installed"));
                if script.starts_with("cargo install") {
                    // Cargo would take the crates that it built from an earlier commit for fresh.
                    // A wrapper's path is part of what it knows them by.
                    let wrapper = sandbox.path("wrapper");
                    std::os::unix::fs::symlink("/usr/bin/env", &wrapper).ok();
                    command.env("RUSTC_WORKSPACE_WRAPPER", wrapper);
                }
                if script.starts_with("tenon ") {
                    command.env("TENON_PLUGIN_PATH", repository().join("manifests"));
                }
                // The scripts use the checkout's own build.
                let output = printed(if script.starts_with("scripts/") {
                    &mut command
                } else {
                    with_cargo(&mut command)
                });
                assert!(shows(shown, &output), "{script}\n{output}");
                count += 1;
            }
        }
    }
    assert!(count > 30, "{count}");
    let mut installed = sandbox.command(&sandbox.path("installed/bin/tenon"));
    assert!(printed(installed.args(["run", "model.onnx", "--strict"])).contains("cpu"));
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for (path, page) in pages() {
        let prose = String::from_iter(page.split("```").step_by(2));
        let links = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            assert!(!file.starts_with("../"), "{path:?}: {link} is not in the archive");
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_section = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == section)
            };
            assert!(target.exists() && (section.is_empty() || has_section()), "{path:?}: {link}");
        }
    }
}

#[test]
fn the_code_for_authors_and_contributors_is_the_real_code() {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    for (page, sources) in [
        (
            "docs/authoring.md",
            &["plugins/example-backend/src/lib.rs", "plugins/cpu/src/lib.rs"][..],
        ),
        ("docs/c-backends.md", &["examples/blas/src/backend.cpp"]),
        ("docs/provider.md", &["tests/provider/classify.cpp"]),
        ("docs/contributing.md", &["host/ops/src/elementwise/select.rs"]),
    ] {
        let (page, source) =
            (read(page), String::from_iter(sources.iter().map(|it| squeezed(&read(it)))));
        let code: Vec<_> =
            blocks(&page).filter(|(language, _)| ["rust", "cpp"].contains(language)).collect();
        assert!(!code.is_empty());
        code.iter().for_each(|(_, code)| assert!(source.contains(&squeezed(code)), "{code}"));
    }
}
