//! `tenon run`: runs a model once.

use std::io::Write;
use std::path::PathBuf;

use tenon::Tensor;
use tenon_formats::write_npz;
use tenon_manager::{Need, Registry};
use tenon_ops::elements;
use tenon_runtime::Session;

use crate::error::Result;
use crate::options::{Dumping, Model, Planning};

/// Outputs of up to this many elements are shown whole.
const SHOWN: usize = 6;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,

    /// Write the outputs here, under the model's names
    #[arg(long, value_name = "OUT.npz")]
    pub outputs: Option<PathBuf>,

    #[command(flatten)]
    planning: Planning,

    #[command(flatten)]
    dumping: Dumping,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        let model = self.model.open_for(self.outputs.as_deref(), registry)?;
        let inputs = self.model.inputs(&model.graph)?;
        if !self.model.has_inputs() && !inputs.is_empty() {
            tracing::info!("no --inputs: running on random data");
        }
        let (options, _) =
            self.planning.load((&model, self.model.ranges()), registry, Need::Run)?;
        self.dumping.write((&model.graph, &inputs), &options, &self.model.files(&model))?;
        let session = Session::new(model.graph, options)?;
        let (outputs, report) = session.run_reporting(&inputs)?;
        if let Some(path) = &self.outputs {
            write_npz(path, &outputs)?;
        }
        writeln!(out, "{}", report.summary())?;
        for (name, tensor) in &outputs {
            writeln!(out, "output `{name}`: {} {}", tensor.ty(), describe(tensor))?;
        }
        Ok(())
    }
}

fn describe(tensor: &Tensor) -> String {
    let values = elements::<f64>(tensor);
    let show = |value: f64| match tensor.dtype().is_float() {
        true => format!("{:?}", value as f32),
        false => value.to_string(),
    };
    if values.len() <= SHOWN {
        return format!("[{}]", values.into_iter().map(show).collect::<Vec<_>>().join(", "));
    }
    let numbers = values.iter().copied().enumerate().filter(|(_, value)| !value.is_nan());
    let nans = values.len() - numbers.clone().count();
    let least = numbers.clone().map(|(_, value)| value).reduce(f64::min);
    let most = numbers.reduce(|best, next| if next.1 > best.1 { next } else { best });
    let range = least.zip(most).map(|(least, (index, most))| {
        format!("from {} to {}, largest at {index}", show(least), show(most))
    });
    range
        .into_iter()
        .chain((nans > 0).then(|| format!("{nans} NaN")))
        .collect::<Vec<_>>()
        .join(", ")
}
