//! Generates the table in `docs/operators.md`, by asking each backend about ONNX's operator tests.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use tenon_formats::onnx::CONTROL_FLOW;
use tenon_formats::{open_model, read_npz};
use tenon_manager::{Backend, Kind, Need, Services};
use tenon_partition::Policy;
use tenon_runtime::SessionOptions;
use tenon_tests::{bundled_registry, operator_cases, repository};
use tenon_tools::explain;

fn backends() -> Vec<Backend> {
    let registry = bundled_registry();
    let is_backend = |plugin: &&tenon_manager::Plugin| {
        plugin.shadowed_by().is_none()
            && plugin.manifest().is_ok_and(|it| it.plugin.kind == Kind::Backend)
    };
    let mut names: Vec<_> =
        registry.plugins().iter().filter(is_backend).map(|it| it.name().into()).collect();
    names.sort();
    registry.backends(Some(&names), &[], &Services::new(1), Need::Inspect).unwrap()
}

/// The operator of a case with one node, and whether each backend takes it.
fn ask(case: &Path, backends: &[Backend]) -> Option<(String, Vec<bool>)> {
    let model = open_model(case.join("model.onnx")).ok()?;
    let [node] = model.nodes() else { return None };
    let inputs = read_npz(case.join("inputs.npz")).unwrap();
    let takes = |backend: &Backend| {
        let policy = Policy { backends: vec![backend.clone()], strict: true, ..Policy::default() };
        explain(model.clone(), &inputs, SessionOptions { policy, ..Default::default() }).is_ok()
    };
    Some((node.op.to_string(), backends.iter().map(takes).collect()))
}

fn table() -> String {
    let backends = backends();
    let operators = tenon_ops::onnx_operators().into_iter().chain(CONTROL_FLOW);
    let mut answers: BTreeMap<_, _> = operators.map(|op| (op, Vec::new())).collect();
    for case in fs::read_dir(operator_cases()).unwrap() {
        if let Some((op, taken)) = ask(&case.unwrap().path(), &backends) {
            answers.get_mut(&*op).unwrap().push(taken);
        }
    }
    let row = |first: &str, tests: &str, cell: &dyn Fn(usize) -> String| {
        let cells: String =
            (0..backends.len()).map(|index| format!(" {} |", cell(index))).collect();
        format!("| {first} | {tests} |{cells}\n")
    };
    let mut table = row("Operator", "Tests", &|index| format!("`{}`", backends[index].name()));
    table += &row("---", "--:", &|_| "--:".into());
    for (op, cases) in answers {
        let cell = |index: usize| match cases.iter().filter(|taken| taken[index]).count() {
            _ if cases.is_empty() => String::new(),
            0 => "–".into(),
            count => count.to_string(),
        };
        table += &row(op, &cases.len().to_string(), &cell);
    }
    table
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn the_table_is_current() {
    let path = repository().join("docs/operators.md");
    let page = fs::read_to_string(&path).unwrap();
    let current = page[..page.find("| Operator |").unwrap()].to_string() + &table();
    if env::var_os("TENON_UPDATE_DOCS").is_some() {
        return fs::write(path, current).unwrap();
    }
    assert!(page == current, "run TENON_UPDATE_DOCS=1 scripts/test operator_table");
}
