//! Every bundled plugin loads through its manifest and answers questions with no runtime.

use std::collections::BTreeSet;

use tenon_manager::{Backend, Home, Kind, Need, Registry, RuntimeState, Services};
use tenon_plugin_api::{Attrs, DType, abi, ops};
use tenon_tests::{RegionBuilder, Sandbox, bundled_registry, libraries, repository};

const IMAGE: [usize; 4] = [1, 16, 8, 8];

fn without_runtimes() -> Registry {
    libraries();
    Registry::search(&[repository().join("manifests")], &Home::at(Sandbox::default().path("")))
}

fn load(registry: &Registry, name: &str, need: Need) -> tenon_manager::Result<Backend> {
    Ok(registry.backends(Some(&[name.into()]), &[], &Services::new(1), need)?.remove(0))
}

fn every_backend() -> Vec<Backend> {
    let registry = without_runtimes();
    let plugins = registry.plugins().iter();
    let plugins = plugins.filter(|plugin| plugin.manifest().unwrap().plugin.kind == Kind::Backend);
    let load = |name| load(&registry, name, Need::Inspect).unwrap();
    let backends: Vec<_> = plugins.map(|plugin| load(plugin.name())).collect();
    assert!(backends.len() >= 2, "{backends:?}");
    backends
}

fn unary(op: &str, attrs: &Attrs) -> abi::Graph {
    let mut region = RegionBuilder::default();
    let x = region.input(&IMAGE);
    region.named_node(op, attrs, &[x], &IMAGE);
    region.graph
}

fn convolution() -> abi::Graph {
    let mut region = RegionBuilder::default();
    let inputs = [region.input(&IMAGE), region.constant(&[16, 16, 3, 3], &[0.5; 16 * 16 * 9])];
    let conv = ops::Conv { strides: vec![1; 2], dilations: vec![1; 2], pads: vec![1; 4], group: 1 };
    region.node(conv, &inputs, &IMAGE);
    region.graph
}

fn verdict(backend: &Backend, graph: &abi::Graph) -> Option<String> {
    backend.check(graph, &graph.groups[0]).unwrap()
}

#[test]
fn every_built_library_has_a_manifest() {
    let registry = bundled_registry();
    let manifests = registry.plugins().iter().map(|plugin| plugin.manifest().unwrap());
    let named: BTreeSet<_> = manifests.filter_map(|m| m.plugin.library.as_ref()).collect();
    let built = libraries().keys().filter(|name| !name.starts_with("tenon_test_"));
    let built = built.filter(|name| !["tenon_provider", "tenon_python"].contains(&name.as_str()));
    assert_eq!(named, built.collect());
}

#[test]
fn checkers_take_relu_and_decline_what_they_do_not_know() {
    for backend in every_backend() {
        // The built-in backend fuses inside its regions instead.
        assert_eq!(backend.patterns().unwrap().is_empty(), backend.name() == "cpu", "{backend:?}");
        assert_eq!(verdict(&backend, &unary("Relu", &Attrs::new())), None, "{backend:?}");
        for (op, attrs) in [("Novel", Attrs::new()), ("Relu", Attrs::new().with("Novel", true))] {
            let reason = verdict(&backend, &unary(op, &attrs)).unwrap_or_default();
            assert!(reason.contains("Novel"), "{backend:?} on {op}: {reason:?}");
        }
    }
}

#[test]
fn accepted_nodes_get_layouts_and_source() {
    for backend in every_backend() {
        let graphs = [unary("Relu", &Attrs::new()), convolution()];
        for graph in graphs.iter().filter(|graph| verdict(&backend, graph).is_none()) {
            // The host refuses a layout that does not fit its value.
            backend.infer_layout(graph, &graph.groups[0]).unwrap();
            match backend.emit(graph) {
                Ok(project) => assert!(project.files.iter().any(|file| !file.contents.is_empty())),
                Err(error) => assert!(error.to_string().contains("not write source"), "{error}"),
            }
        }
    }
}

#[test]
fn a_missing_runtime_names_the_command_that_installs_it() {
    let registry = without_runtimes();
    assert_eq!(registry.find("dnnl").unwrap().runtime_state().unwrap(), RuntimeState::Missing);
    let error = load(&registry, "dnnl", Need::Run).unwrap_err().to_string();
    assert!(error.contains("tenon setup dnnl"), "{error}");
    let defaults = registry.backends(None, &[], &Services::new(1), Need::Inspect).unwrap();
    assert!(defaults.iter().all(|backend| !["dnnl", "example"].contains(&backend.name())));
}

#[test]
fn the_example_computes_nodes_and_its_pattern() {
    let mut region = RegionBuilder::default();
    let (x, k) = (region.input(&[4]), region.constant(&[4], &[2.0, 2.0, -3.0, 0.5]));
    let product = region.node(ops::Mul, &[x, k], &[4]);
    let negated = region.node(ops::Neg, &[x], &[4]);
    let sum = region.node(ops::Add, &[product, negated], &[4]);
    region.node(ops::Relu, &[sum], &[4]);
    let example = load(&bundled_registry(), "example", Need::Run).unwrap();
    let run = |region: &RegionBuilder| {
        let executable = example.compile(&region.graph).unwrap();
        region.run(&executable, &[&[1.0, -2.0, -3.0, 4.0]], false).unwrap().0
    };
    assert_eq!(run(&region), [1.0, 0.0, 12.0, 0.0]);

    region.graph.groups.truncate(2);
    region.graph.groups.push(abi::Group { pattern: "add_relu".into(), nodes: vec![2, 3].into() });
    assert_eq!(example.check(&region.graph, &region.graph.groups[2]).unwrap(), None);
    assert_eq!(run(&region), [1.0, 0.0, 12.0, 0.0]);
}

#[test]
fn the_example_declines_with_reasons() {
    let example = load(&bundled_registry(), "example", Need::Run).unwrap();
    let mut half = unary("Relu", &Attrs::new());
    half.values.iter_mut().for_each(|value| value.dtype = DType::F16);
    assert_eq!(verdict(&example, &half).unwrap(), "f16 is not supported, only [f32]");

    let mut region = RegionBuilder::default();
    let inputs = [region.input(&[2, 3]), region.input(&[3])];
    region.node(ops::Add, &inputs, &[2, 3]);
    assert_eq!(verdict(&example, &region.graph).unwrap(), "cannot broadcast [3] to [2, 3]");
}
