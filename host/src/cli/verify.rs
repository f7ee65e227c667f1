//! `tenon verify`: checks a model's results, and finds what is to blame for a mismatch.

use std::io::Write;

use tenon_formats::{Ports, TensorSource};
use tenon_manager::{Need, Registry};
use tenon_tools::{OutputVerdict, verify};

use crate::error::Result;
use crate::options::{Dumping, Model, Planning, read_tensors, tensor_source};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,

    /// The right outputs, in any form that --inputs takes [default: those of `reference`, with no rewrite made]
    #[arg(long, value_name = "[NAME=]FILE", value_parser = tensor_source())]
    expected: Vec<TensorSource>,

    /// The largest relative error of a float output [default: what rounding allows in each element]
    #[arg(long, value_name = "ERROR", value_parser = parse_tolerance)]
    tolerance: Option<f64>,

    #[command(flatten)]
    planning: Planning,

    #[command(flatten)]
    dumping: Dumping,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        let model = self.model.open(registry)?;
        let inputs = self.model.inputs(&model.graph)?;
        let expected = read_tensors(&self.expected, &Ports::outputs(&model.graph))?;
        let expected = (!self.expected.is_empty()).then_some(expected);
        let (options, _) =
            self.planning.load((&model, self.model.ranges()), registry, Need::Run)?;
        self.dumping.write((&model.graph, &inputs), &options, &self.model.files(&model))?;
        let verdict = verify(&model.graph, &inputs, expected.as_deref(), self.tolerance, options)?;
        for output in &verdict.outputs {
            writeln!(out, "{output}")?;
        }
        let Some(culprit) = verdict.culprit else { return Ok(()) };
        writeln!(out, "{culprit}")?;
        if verdict.outputs.iter().all(OutputVerdict::is_right) {
            return Err("a node is wrong, although these outputs do not show it".into());
        }
        Err("the outputs are not the expected ones".into())
    }
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|&number: &f64| number >= 0.);
    number.ok_or("expected a number that is not negative, such as 1e-3")
}
