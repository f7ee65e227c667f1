//! Runs one graph on a backend, and shrinks one that shows a fault.

use tenon_ir::Graph;
use tenon_manager::Backend;
use tenon_partition::Policy;
use tenon_passes::PassContext;
use tenon_plugin_api::{Error, Result, abi, error};
use tenon_runtime::{Session, SessionOptions};

use super::data::{Round, judge};
use super::draw::Draw;
use super::forms::Form;
use super::graft::pruned;
use crate::verify::reduced_precision;

/// How many smaller graphs are tried for one fault.
const MOST_SHRINKS: usize = 300;

/// A session in which the backend has taken a whole graph and been right, and the patterns that ran.
pub struct Passed {
    pub session: Session,
    pub patterns: Vec<String>,
}

/// Whether a graph is one node, which the backend does not take as it is.
pub fn is_declined_whole(backend: &Backend, graph: &Graph) -> bool {
    let is_refused =
        |view: abi::Graph| matches!(backend.check(&view, &view.groups[0]), Ok(Some(_)));
    graph.nodes().len() == 1 && tenon_partition::to_abi(graph).is_ok_and(is_refused)
}

/// Gives nothing if the backend declines a node.
pub fn run(backend: &Backend, graph: &Graph) -> Result<Option<Passed>> {
    let policy = Policy { backends: vec![backend.clone()], strict: true, ..Policy::default() };
    let passes = PassContext { opt_level: 0, verify: false, ..PassContext::default() };
    let session = Session::new(graph.clone(), SessionOptions { policy, passes })?;
    let (precision, mut patterns) = (reduced_precision(backend), Vec::new());
    for round in Round::all_for(graph, precision) {
        let inputs = round.inputs(graph, precision)?;
        let names = graph.inputs.iter().map(|&input| &*graph[input].name);
        let ran = match session.run_reporting(&Vec::from_iter(names.zip(inputs.clone()))) {
            Err(tenon_runtime::Error::Partition(tenon_partition::Error::Strict(_))) => {
                return Ok(None);
            }
            // An index may be out of range, which is the case's fault.
            _ if round == Round::Ordinary && tenon_ops::evaluate_graph(graph, &inputs).is_err() => {
                return Ok(None);
            }
            Err(_) if tenon_ops::evaluate_graph(graph, &inputs).is_err() => continue,
            ran => ran.map_err(Error::from),
        };
        let judged = ran.and_then(|(outputs, report)| {
            patterns = report.regions.into_iter().flat_map(|region| region.patterns).collect();
            judge(graph, &inputs, &Vec::from_iter(outputs.into_iter().map(|it| it.1)), precision)
        });
        judged.map_err(|why| error!("{}{why}", round.describe()))?;
    }
    Ok(Some(Passed { session, patterns }))
}

/// The smallest graph that is found to fail too, and its fault.
pub fn shrink(
    backend: &Backend,
    form: Form,
    mut draw: Draw,
    mut worst: (Graph, Error),
) -> (Graph, Error) {
    let (mut attempts, started) = (0..MOST_SHRINKS, std::time::Instant::now());
    // Each try of a backend that hangs takes its whole timeout.
    let mut fault = |graph: &Graph| {
        attempts.next().filter(|_| started.elapsed().as_secs() < 5)?;
        run(backend, graph).err()
    };
    let mut try_draw = |simpler: Draw| {
        let (case, made) = form.build(&simpler).ok()?;
        Some((fault(&case.graph)?, case.graph, made))
    };
    while let Some((why, graph, made)) = draw.simpler().into_iter().find_map(&mut try_draw) {
        (draw, worst) = (made, (graph, why));
    }
    while let Some(smaller) =
        pruned(&worst.0).into_iter().find_map(|it| fault(&it).map(|why| (it, why)))
    {
        worst = smaller;
    }
    worst
}
