//! `tenon setup`: installs plugins' runtimes.

use std::io::Write;

use tenon_manager::{Plugin, REFERENCE, Registry, RuntimeState};

use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The plugins whose runtimes to install
    #[arg(value_name = "NAME", value_delimiter = ',', required_unless_present = "all")]
    names: Vec<String>,

    /// Install the runtime of every plugin that is found
    #[arg(long, conflicts_with = "names")]
    all: bool,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        for plugin in self.plugins(registry)? {
            let (name, dir) = (plugin.name(), plugin.runtime_dir());
            let dir = dir.display();
            match plugin.set_up()? {
                RuntimeState::NotNeeded => writeln!(out, "{name}: needs no runtime"),
                RuntimeState::Installed => writeln!(out, "{name}: already installed in {dir}"),
                RuntimeState::Missing => writeln!(out, "{name}: installed in {dir}"),
            }?;
        }
        Ok(())
    }

    /// Resolves every name first, so that a typo is found before a long download.
    fn plugins<'a>(&self, registry: &'a Registry) -> Result<Vec<&'a Plugin>> {
        if self.all {
            return Ok(registry.plugins().iter().filter(|p| p.shadowed_by().is_none()).collect());
        }
        let names = self.names.iter().filter(|name| !name.eq_ignore_ascii_case(REFERENCE));
        names.map(|name| Ok(registry.find(name)?)).collect()
    }
}
