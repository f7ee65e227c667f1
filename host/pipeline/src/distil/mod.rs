//! The tool that distils: it trains the model's PyTorch module to give the golden outputs.
//!
//! The weights are inputs of the emitted module, so that each comes back to its own edge.

mod student;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tenon_formats::{NamedTensors, read_npz, write_npz};
use tenon_ir::{Graph, Tensor};
use tenon_manager::{Backend, Need};
use tenon_passes::PassContext;
use tenon_plugin_api::{Result, ensure, error};
use tenon_tools::{emit, write_project};

use self::student::{Weight, student};
use crate::config::Distil;
use crate::dataset::Sample;
use crate::model::{Edge, Model};
use crate::sharing::has_tied_table;
use crate::strategy;
use crate::tool::{Bench, Decided, Tool};

const TRAINER: &str = include_str!("train.py");
const TORCH: &str = "torch";

/// The name of an edge's new weights, in the `.npz` file beside the plan.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Trained {
    array: String,
}

impl Distil {
    /// The backend, and the Python that it uses.
    fn torch(&self, bench: &Bench) -> Result<(Backend, PathBuf)> {
        let mut options = self.stage().0.options;
        options.retain(|option| option.to_lowercase().starts_with("torch."));
        let plugin = bench.registry.find(TORCH)?;
        let own = options.iter().rev().find_map(|it| it["torch.".len()..].strip_prefix("python="));
        let python = own.map_or_else(|| plugin.runtime_dir().join("bin/python"), PathBuf::from);
        Ok((plugin.backend(&options, bench.services, Need::Run)?, python))
    }

    fn weights(&self, bench: &Bench) -> Vec<Weight> {
        let is_skipped = |weight: &Weight| {
            let strategies =
                strategy::resolve(&self.strategies, bench.model, weight.to_layer, Self::NAME);
            // Training a tied layer would part it from its table, and double their size.
            let layer = bench.model.layer_of(weight.edge);
            strategies.iter().any(|strategy| strategy.skip == Some(true))
                || layer.is_some_and(|layer| has_tied_table(bench.model, layer))
        };
        Weight::all(bench.model).into_iter().filter(|weight| !is_skipped(weight)).collect()
    }

    fn train(&self, bench: &Bench, weights: &[Weight], folder: &Path) -> Result<Vec<Tensor>> {
        let (backend, python) = self.torch(bench)?;
        let (graph, inputs) = student(bench.model, weights, &bench.samples[0].inputs)?;
        // Recognising would fuse operators that have no gradient for their weights.
        let passes = PassContext { opt_level: 1, ..PassContext::default() };
        write_project(&emit(&graph, &inputs, &backend, &passes)?, folder)?;

        let first = &bench.samples[0];
        let mut arrays = NamedTensors::new();
        for index in 0..first.inputs.len() {
            arrays
                .push((format!("input/{index}"), stack(bench.samples, |it| &it.inputs[index].1)?));
        }
        for index in 0..first.golden.len() {
            arrays.push((format!("golden/{index}"), stack(bench.samples, |it| &it.golden[index])?));
        }
        let start = inputs[first.inputs.len()..].iter().enumerate();
        arrays
            .extend(start.map(|(index, (_, tensor))| (format!("weight/{index}"), tensor.clone())));
        write_npz(folder.join("data.npz"), &arrays)?;
        fs::write(folder.join("train.py"), TRAINER)?;

        let is_quantised = weights.iter().any(Weight::is_quantised);
        // At the rate that suits convolutions, a transformer forgets more than it recovers.
        let float_rate = if bench.model.is_transformer() { 0.01 } else { 0.03 };
        let settings = json!({
            "epochs": self.epochs.map_or(10, usize::from),
            "batch": self.batch.map_or(32, usize::from),
            "learning_rate": self.learning_rate.unwrap_or(if is_quantised { 0.002 } else { float_rate }),
            "loss": self.loss,
            "threads": bench.services.threads(),
        });
        let mut trainer = Command::new(&python);
        trainer.args(["train.py", &settings.to_string()]).current_dir(folder);
        // It ends when this pipe closes, so that a killed run leaves no trainer behind.
        let child = trainer.stdin(Stdio::piped()).stdout(io::stderr()).spawn();
        let mut child = child.map_err(|why| error!("cannot run {}: {why}", python.display()))?;
        let _lifeline = child.stdin.take();
        let status = child.wait()?;
        ensure!(status.success(), "training failed ({status}); Python's message is above");
        Ok(read_npz(folder.join("trained.npz"))?.into_iter().map(|(_, tensor)| tensor).collect())
    }
}

/// One tensor of each sample, along a new first axis.
fn stack<'a>(samples: &'a [Sample], pick: impl Fn(&'a Sample) -> &'a Tensor) -> Result<Tensor> {
    let ty = pick(&samples[0]).ty();
    ensure!(samples.iter().all(|it| pick(it).ty() == ty), "distilling needs samples of one shape");
    let bytes = samples.iter().map(|sample| pick(sample).bytes()).collect::<Vec<_>>().concat();
    Tensor::from_bytes(ty.with_shape([&[samples.len()], &ty.shape[..]].concat()), &bytes)
}

impl Tool for Distil {
    const NAME: &str = "distil";
    type Decision = Trained;

    fn plan(&self) -> Option<&Path> {
        self.plan.as_deref()
    }

    fn makes_arrays(&self, _: &Model) -> bool {
        true
    }

    fn validate(&self, bench: &Bench) -> Result<()> {
        let edges: Vec<_> = Weight::all(bench.model).iter().map(|it| it.to_layer).collect();
        strategy::validate(&self.strategies, bench.model, &edges, &["skip"])?;
        ensure!(!self.weights(bench).is_empty(), "the model has no f32 weights to train");
        ensure!(
            self.learning_rate.is_none_or(|it| it > 0. && it.is_finite()),
            "`learning_rate` must be positive"
        );
        if !self.plan.as_ref().is_some_and(|plan| plan.exists()) {
            let inputs = 0..bench.samples[0].inputs.len();
            inputs
                .into_iter()
                .try_for_each(|index| stack(bench.samples, |it| &it.inputs[index].1).map(drop))?;
            self.torch(bench)?;
        }
        Ok(())
    }

    fn decide(&self, bench: &Bench) -> Result<Decided<Trained>> {
        let (weights, folder) = (self.weights(bench), tempfile::tempdir()?);
        let trained = self.train(bench, &weights, folder.path())?;
        let name =
            |index: usize| format!("{index}/{}", bench.model.name(weights[index].edge).tensor);
        let decisions =
            weights.iter().enumerate().map(|(index, it)| (it.edge, Trained { array: name(index) }));
        Ok((decisions.collect(), (0..).map(name).take(weights.len()).zip(trained).collect()))
    }

    fn apply(bench: &Bench, decisions: &[(Edge, Trained)], arrays: &NamedTensors) -> Result<Graph> {
        let (model, mut graph) = (bench.model, bench.model.graph.clone());
        let weights = Weight::all(model);
        for (edge, Trained { array }) in decisions {
            let mut replace = || {
                let weight = weights
                    .iter()
                    .find(|it| it.edge == *edge)
                    .ok_or_else(|| error!("it is no weight"))?;
                let found = arrays.iter().find(|(name, _)| name == array);
                let (_, tensor) =
                    found.ok_or_else(|| error!("the `.npz` beside the plan has no `{array}`"))?;
                weight.replace(model, &mut graph, tensor)
            };
            replace().map_err(|why| why.context(model.name(*edge)))?;
        }
        graph.remove_unused_values();
        Ok(graph)
    }
}
