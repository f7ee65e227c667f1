//! The `tenon` command: parses the arguments, runs one subcommand, and sets the exit status.

mod log;
mod output;
mod plugin;
mod setup;

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tenon::plugins::Registry;

/// What a command returns. The error is shown to the user, and the exit status is 1.
type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Splits an ONNX model between backends that are loaded as plugins, and runs it.
#[derive(Parser)]
#[command(name = "tenon", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Look for plugins in this folder first; may be repeated
    #[arg(long, value_name = "DIR", global = true)]
    plugin_dir: Vec<PathBuf>,

    /// Say more on standard error, such as why a backend was left out
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show the plugins that Tenon can find
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Install the runtimes that plugins need
    Setup(setup::Args),
}

impl Cli {
    /// Results are written to `out` and never printed: `println!` panics on a closed pipe.
    fn run(self, out: &mut dyn Write) -> Result {
        let registry = || Registry::discover(&self.plugin_dir);
        match self.command {
            Command::Plugin(command) => command.run(&registry()?, out)?,
            Command::Setup(args) => args.run(&registry()?, out)?,
        }
        Ok(out.flush()?)
    }
}

fn main() -> ExitCode {
    // On wrong usage, clap exits with status 2.
    let cli = Cli::parse();
    log::init(cli.verbose);
    match cli.run(&mut output::Output) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
