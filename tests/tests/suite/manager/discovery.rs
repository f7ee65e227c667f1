//! Which backends a registry gives, in what order, and with what options.

use tenon_manager::{Backend, Need, Result, Services};
use tenon_tests::{Sandbox, example_manifest};

fn sandbox(plugins: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.link_library("tenon_example_backend");
    for (name, more) in plugins {
        sandbox.write(format!("plugins/{name}.toml"), example_manifest(name, more));
    }
    sandbox
}

fn load(sandbox: &Sandbox, names: Option<&[&str]>, options: &[&str]) -> Result<Vec<Backend>> {
    let owned = |texts: &[&str]| texts.iter().map(|&text| text.into()).collect::<Vec<String>>();
    let (names, services) = (names.map(owned), Services::new(1));
    sandbox.registry().backends(names.as_deref(), &owned(options), &services, Need::Run)
}

fn names(backends: &[Backend]) -> Vec<&str> {
    backends.iter().map(Backend::name).collect()
}

#[test]
fn the_defaults_are_the_working_in_process_backends_by_priority() {
    let sandbox = sandbox(&[
        ("low", "[backend]\npriority = -1"),
        ("tied", ""),
        ("also-tied", ""),
        ("top", "[backend]\npriority = 9\nmin_region_work = 500"),
        ("shy", "[backend]\ndefault = false"),
        ("remote", "[backend]\nisolation = 'worker'"),
        ("typo", "[backend]\npriorty = 1"),
    ]);
    sandbox
        .write("plugins/lost.toml", example_manifest("lost", "").replace("tenon_example", "lost"));
    let defaults = load(&sandbox, None, &[]).unwrap();
    assert_eq!(names(&defaults), ["cpu", "top", "also-tied", "tied", "low"]);
    assert_eq!(defaults[1].min_region_work(), 500);

    let named = load(&sandbox, Some(&["shy", "Remote", "top", "shy"]), &[]).unwrap();
    assert_eq!(names(&named), ["shy", "remote", "top"]);
    for (name, reason) in
        [("typo", "did you mean `priority`?"), ("lost", "is not in"), ("remot", "mean `remote`?")]
    {
        let error = load(&sandbox, Some(&["top", name]), &[]).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(reason), "{error}");
    }
}

#[test]
fn options_reach_their_own_backend_and_the_last_wins() {
    let sandbox = sandbox(&[("a", ""), ("b", "")]);
    let backends = load(&sandbox, Some(&["a", "b"]), &["a.fuse=true", "a.fuse=False"]).unwrap();
    let patterns: Vec<_> = backends.iter().map(|b| b.patterns().unwrap().len()).collect();
    assert_eq!(patterns, [0, 1]);
}

#[test]
fn a_bad_option_is_an_error_that_quotes_it() {
    let sandbox = sandbox(&[("acme", "")]);
    for (option, reason) in [
        ("acme.fuse", "write it as BACKEND.KEY=VALUE"),
        ("fuse=1.5", "write it as BACKEND.KEY=VALUE"),
        ("acne.fuse=true", "there is no plugin `acne`: did you mean `acme`?"),
        ("acme.fuze=true", "`acme` has no such option: did you mean `fuse`?"),
        ("acme.fuse=maybe", "`maybe` is not `true` or `false`"),
    ] {
        let error = load(&sandbox, None, &[option]).unwrap_err().to_string();
        assert!(error.starts_with(&format!("option `{option}`: {reason}")), "{error}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_library_is_loaded_only_when_it_is_needed() {
    let sandbox = sandbox(&[("other", "")]);
    let code = std::fs::read(tenon_tests::library("tenon_example_backend")).unwrap();
    let library = sandbox.write("plugins/liblazy.so", code).canonicalize().unwrap();
    sandbox.write(
        "plugins/lazy.toml",
        example_manifest("lazy", "").replace("tenon_example_backend", "lazy"),
    );
    let is_mapped =
        || std::fs::read_to_string("/proc/self/maps").unwrap().contains(library.to_str().unwrap());

    load(&sandbox, Some(&["other"]), &["lazy.fuse=true"]).unwrap();
    assert!(!is_mapped());
    load(&sandbox, Some(&["lazy"]), &[]).unwrap();
    assert!(is_mapped());
}
