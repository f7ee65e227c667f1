//! The `tenon` command: parses the arguments, runs one subcommand, and sets the exit status.

mod author;
mod bench;
mod compare;
mod compile;
mod emit;
mod error;
mod explain;
mod info;
mod log;
mod opt;
mod options;
mod output;
mod pipeline;
mod plugin;
mod run;
mod setup;
mod summary;
mod verify;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
#[cfg(feature = "cpu")]
use tenon_cpu as _;
use tenon_formats::disk::is_standard_output;
use tenon_manager::{Isolate, Registry, serve_if_child};

use crate::error::Result;

/// Splits an ONNX model between backends that are loaded as plugins, and runs it.
#[derive(Parser)]
#[command(name = "tenon", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Look for plugins in this folder first; may be repeated
    #[arg(long, value_name = "DIR", global = true)]
    plugin_dir: Vec<PathBuf>,

    /// Run each plugin in a child process, so that a crash or a hang is only an error
    #[arg(long, global = true)]
    isolate: bool,

    /// Isolate, and allow each call this long [default: the manifest's, or 300]
    #[arg(long, value_name = "SECONDS", global = true, value_parser = clap::value_parser!(u64).range(1..))]
    isolate_timeout: Option<u64>,

    /// Say more on standard error, such as why a backend was left out
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show a model's inputs, outputs, operators and weights, and whether Tenon can run it
    Info(info::Args),
    /// Run a model, and show where it ran and what it gave
    Run(run::Args),
    /// Time a model
    Bench(bench::Args),
    /// Say which backend gets each node, and why the others do not
    Explain(explain::Args),
    /// Check a model's results, and find the node or rewrite that spoils them
    Verify(verify::Args),
    /// Run passes, and write the graph as text or ONNX
    Opt(opt::Args),
    /// Write a model as a stand-alone source project
    Emit(emit::Args),
    /// Write a bundle: the model with its placement and packed weights
    Compile(compile::Args),
    /// Compress and compile a model in stages, each checked against the original
    Pipeline(pipeline::Args),
    /// Show, write, check and install plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Install the runtimes that plugins need
    Setup(setup::Args),
    /// Print the script that completes this command in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// The file that it is asked to write besides printing a report.
    fn output(&self) -> Option<&Path> {
        match self {
            Self::Run(args) => args.outputs.as_deref(),
            Self::Bench(args) => args.trace.as_deref(),
            Self::Explain(args) => args.html.as_deref(),
            Self::Compile(args) => Some(&args.output),
            Self::Plugin(plugin::Command::Author(command)) => command.output(),
            _ => None,
        }
    }
}

impl Cli {
    /// Results are written to `out` and never printed: `println!` panics on a closed pipe.
    fn run(self, out: &mut dyn Write) -> Result {
        let timeout = self.isolate_timeout.map(Duration::from_secs);
        let isolate = Isolate { timeout, watch_memory: false };
        let registry = || -> Result<Registry> {
            let registry = Registry::discover(&self.plugin_dir)?;
            Ok(if self.isolate || timeout.is_some() { registry.isolate(isolate) } else { registry })
        };
        match self.command {
            Command::Info(args) => args.run(&registry()?, out)?,
            Command::Run(args) => args.run(&registry()?, out)?,
            Command::Bench(args) => args.run(&registry()?, out)?,
            Command::Explain(args) => args.run(&registry()?, out)?,
            Command::Verify(args) => args.run(&registry()?, out)?,
            Command::Opt(args) => args.run(&registry()?, out)?,
            Command::Emit(args) => args.run(&registry()?, out)?,
            Command::Compile(args) => args.run(&registry()?, out)?,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "tenon", &mut script);
                out.write_all(&script)?;
            }
            Command::Pipeline(args) => args.run(registry()?, out)?,
            Command::Plugin(command) => command.run(&registry()?, timeout, out)?,
            Command::Setup(args) => args.run(&registry()?, out)?,
        }
        Ok(out.flush()?)
    }
}

fn main() -> ExitCode {
    if let Some(status) = serve_if_child(log::init) {
        return status;
    }
    // On wrong usage, clap exits with status 2.
    let cli = Cli::parse();
    log::init(cli.verbose);
    // A report must not run into a file that goes to standard output.
    let is_taken = cli.command.output().is_some_and(is_standard_output);
    let out: &mut dyn Write = if is_taken { &mut std::io::stderr() } else { &mut output::Output };
    match cli.run(out) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
