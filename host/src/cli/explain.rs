//! `tenon explain`: says where each node goes, and why.

use std::io::Write;
use std::path::PathBuf;

use tenon_formats::write_atomically;
use tenon_manager::{Need, Registry};
use tenon_partition::{Report, count};
use tenon_tools::{explain, explain_html, explain_running};

use crate::error::Result;
use crate::options::{Model, Planning};
use crate::summary::{Cost, bytes, write_costs, write_reasons};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,

    /// After the summary, list every region, node, copy and reason
    #[arg(long)]
    all: bool,

    /// Also compile and run the model, to find the copies that backends make inside their regions
    #[arg(long)]
    run: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Draw the graph on a self-contained page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    #[command(flatten)]
    planning: Planning,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        let model = self.model.open_for(self.html.as_deref(), registry)?;
        let inputs = self.model.inputs(&model.graph)?;
        let need = if self.run { Need::Run } else { Need::Inspect };
        let (options, _) = self.planning.load((&model, self.model.ranges()), registry, need)?;
        let backends = options.policy.backends.clone();
        let report = match self.run {
            true => explain_running(model.graph, &inputs, options)?,
            false => explain(model.graph, &inputs, options)?,
        };
        if let Some(path) = &self.html {
            let title = self.model.model.file_name().unwrap_or_default().to_string_lossy();
            let page = explain_html(&report, &title)?;
            write_atomically(path, |file| Ok(file.write_all(page.as_bytes())?))?;
        }
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?);
        }
        writeln!(out, "{}", report.summary())?;
        if self.html.is_some() && !self.all {
            return Ok(());
        }
        write_costs(out, "work", &costs(&report))?;
        if self.all {
            return Ok(write!(out, "{}", report.details())?);
        }
        write_reasons(out, &report, &backends)?;
        write_copies(out, &report)?;
        for tuned in &report.tuning {
            writeln!(out, "\nmeasured\n  {}", tuned.whole)?;
        }
        let run = if report.inner_copies.is_none() {
            ", and --run finds the backends' own copies"
        } else {
            ""
        };
        Ok(writeln!(out, "\n--all lists every region, node and reason{run}")?)
    }
}

fn costs(report: &Report) -> Vec<Cost<'_>> {
    let mut costs = Vec::new();
    for region in &report.regions {
        for ((op, node), &work) in region.ops.iter().zip(&region.nodes).zip(&region.work) {
            costs.push(Cost { backend: &region.backend, op, node, amount: work as f64 });
        }
    }
    costs
}

/// One line for each kind of copy that a run makes.
fn write_copies(out: &mut dyn Write, report: &Report) -> Result {
    let between = |what: &str, sizes: Vec<usize>| {
        let total = bytes(sizes.iter().sum::<usize>() as u64);
        (!sizes.is_empty()).then(|| format!("{} between {what}: {total}", sizes.len()))
    };
    let inside = report.inner_copies.as_ref().map(|copies| {
        let ms = copies.iter().fold(0., |sum, copy| sum + copy.ms);
        format!("{} inside backends: {ms:.3} ms", count(copies.len(), "kernel"))
    });
    let lines = [
        between("layouts", report.copies.iter().map(|copy| copy.bytes).collect()),
        between("devices", report.transfers.iter().map(|copy| copy.bytes).collect()),
        inside,
    ];
    for (index, line) in lines.into_iter().flatten().enumerate() {
        writeln!(out, "{}  {line}", if index == 0 { "\ncopies\n" } else { "" })?;
    }
    Ok(())
}
