//! A loaded plugin that panics, fails or answers nonsense gives an error that names it.

use std::sync::Arc;

use tenon_manager::{Backend, Need, Result, Services};
use tenon_plugin_api::ops;
use tenon_tests::{RegionBuilder, Sandbox};

const INPUT: [f32; 4] = [-1.0, 2.0, -3.0, 4.0];
const OUTPUT: [f32; 4] = [0.0, 2.0, 0.0, 4.0];

fn relu() -> RegionBuilder {
    let mut region = RegionBuilder::default();
    let x = region.input(&[2, 2]);
    region.node(ops::Relu, &[x], &[2, 2]);
    region
}

fn load(call: &str, fault: &str, services: &Arc<Services>, need: Need) -> Result<Backend> {
    let options = [format!("faulty.call={call}"), format!("faulty.fault={fault}")];
    let (sandbox, names) = (Sandbox::with_faulty(), ["faulty".into()]);
    Ok(sandbox.registry().backends(Some(&names), &options, services, need)?.remove(0))
}

/// Makes every call that there is, until one fails.
fn exercise(call: &str, fault: &str, services: &Arc<Services>) -> Result<Vec<f32>> {
    let backend = load(call, fault, services, Need::Run)?;
    let region = relu();
    let graph = &region.graph;
    backend.patterns()?;
    assert_eq!(backend.check(graph, &graph.groups[0])?, None);
    backend.infer_layout(graph, &graph.groups[0])?;
    backend.emit(graph)?;
    Ok(region.run(&backend.compile(graph)?, &[&INPUT], false)?.0)
}

#[test]
fn a_panic_in_any_call_is_an_error_and_the_services_live_on() {
    let services = Services::new(2);
    let calls =
        "create probe patterns check infer_layout emit compile pack create_context run task";
    for call in calls.split(' ') {
        let error = exercise(call, "panic", &services).unwrap_err().to_string();
        assert!(error.contains("`faulty`"), "{error}");
        assert!(error.ends_with(&format!("panicked: planted in {call}")), "{error}");
        assert_eq!(exercise("none", "panic", &services).unwrap(), OUTPUT);
    }
}

#[test]
fn a_panic_in_a_destructor_is_survived() {
    assert_eq!(exercise("drop", "panic", &Services::new(1)).unwrap(), OUTPUT);
}

#[test]
fn an_error_names_the_backend_and_the_call() {
    for call in ["infer_layout", "emit", "compile", "create_context", "run"] {
        let error = exercise(call, "error", &Services::new(1)).unwrap_err().to_string();
        assert_eq!(error, format!("backend `faulty` failed in `{call}`: planted in {call}"));
    }
}

#[test]
fn nonsense_is_refused() {
    for (call, reason) in [
        ("patterns", "pattern `empty` needs"),
        ("infer_layout", "does not fit `v0`, of shape [2, 2]"),
        ("emit", "`../relu.txt` is not inside the project"),
    ] {
        let error = exercise(call, "nonsense", &Services::new(1)).unwrap_err().to_string();
        assert!(error.contains("`faulty`") && error.contains(reason), "{error}");
    }
}

#[test]
fn a_failed_probe_stops_only_those_who_would_run() {
    let services = Services::new(1);
    let error = load("probe", "error", &services, Need::Run).unwrap_err();
    assert_eq!(error.to_string(), "backend `faulty` cannot run here: planted in probe");
    assert!(load("probe", "error", &services, Need::Inspect).is_ok());
}

#[test]
fn executables_share_packed_weights_while_one_lives() {
    let services = Services::new(1);
    let backend = load("none", "panic", &services, Need::Run).unwrap();
    let compile = || backend.compile(&relu().graph).unwrap();
    drop([compile(), compile()]);
    assert_eq!(services.packs(), 1);
    compile();
    assert_eq!(services.packs(), 2);
}

#[test]
fn overlapping_runs_share_the_pool_and_are_profiled_apart() {
    let backend = load("none", "panic", &Services::new(3), Need::Run).unwrap();
    let region = relu();
    let executable = backend.compile(&region.graph).unwrap();
    let run_often = || {
        for _ in 0..200 {
            let (output, times) = region.run(&executable, &[&INPUT], true).unwrap();
            assert_eq!(output, OUTPUT);
            assert_eq!(times.iter().map(|time| &time.kernel).collect::<Vec<_>>(), ["relu"]);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(run_often))));
}
