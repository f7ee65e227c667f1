//! Answers the host's questions for any Python framework.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use tenon_plugin_api::kernel::Custom;
use tenon_plugin_api::ops::Reorder;
use tenon_plugin_api::sdk::{Backend, Compiled, Config, Group, Host, Layouts, Pattern};
use tenon_plugin_api::sdk::{Project, Region, Rules, Template};
use tenon_plugin_api::{Result, ensure};

use super::assemble::{Purpose, assemble};
use super::operators::Module;
use super::{Framework, Script};
use crate::source::render;
use crate::weights;
use crate::worker::{Loaded, Remote, Settings, Timeouts, Worker};

const README: &str = include_str!("../../templates/README.md.jinja");
/// Exits with 0 if the module named by its argument is installed, without importing it.
const FIND_MODULE: &str = "import sys; sys.path[:] = filter(None, sys.path); \
    from importlib.util import find_spec; sys.exit(find_spec(sys.argv[1]) is None)";
const MAX_TIMEOUT_SECONDS: f64 = 1e6;

/// A backend made of a [`Framework`] and the rules that its library registers for [`Script`].
///
/// Its manifest declares the options `python`, `timeout` and `compile_timeout`.
pub struct PythonBackend {
    framework: &'static Framework,
    rules: Rules<Script>,
    worker: Arc<Worker>,
    timeouts: Timeouts,
    cache_dir: PathBuf,
}

impl PythonBackend {
    /// Makes the backend. No Python runs until it is probed or compiles.
    pub fn new(framework: &'static Framework, config: Config, host: &Host) -> Result<Self> {
        let name = config.name();
        let (python, bytecode) = match config.option::<PathBuf>("python")? {
            // `tenon setup` leaves compiling to the first import, so its result must be kept.
            own if own.as_os_str().is_empty() => {
                (config.runtime_dir().join("bin/python"), Some(("PYTHONDONTWRITEBYTECODE", "")))
            }
            own => (own, None),
        };
        let threads = OsString::from(host.threads().to_string());
        let budget = framework.thread_variables.iter().map(|&name| (name, threads.clone()));
        let fixed = framework.environment.iter().copied().chain(bytecode);
        let fixed = fixed.map(|(name, value)| (name, value.into()));
        let settings = Settings {
            python,
            module: framework.module,
            environment: budget.chain(fixed).collect(),
            device: config.option("device").ok(),
            remedy: format!(
                "run `tenon setup {name}`, or name a Python that has {} with \
                 `--option {name}.python=PATH`",
                framework.title
            ),
        };
        let timeouts = Timeouts {
            compile: seconds(config, "compile_timeout")?,
            run: seconds(config, "timeout")?,
        };
        let (rules, worker) = (Rules::collect(), Worker::shared(settings));
        Ok(Self { framework, rules, worker, timeouts, cache_dir: config.cache_dir().into() })
    }

    /// Asks again about each group, so that what the answer depends on becomes a guard.
    fn check_free_sizes(&self, region: Region) -> Result<()> {
        let groups = region.groups().filter(|_| region.free_sizes().is_some());
        groups.filter(|group| !group.root().is::<Reorder>()).try_for_each(|group| self.check(group))
    }

    fn load(&self, region: Region) -> Result<Arc<Loaded>> {
        self.check_free_sizes(region)?;
        let custom = Module::new(self.framework, region, true)?;
        let program = assemble(self.framework, &self.rules, region, &custom, Purpose::Worker)?;
        Loaded::new(self.worker.clone(), self.timeouts, program, &self.cache_dir).map(Arc::new)
    }
}

fn seconds(config: Config, option: &str) -> Result<Duration> {
    let seconds: f64 = config.option(option)?;
    ensure!(
        (0.001..=MAX_TIMEOUT_SECONDS).contains(&seconds),
        "option `{option}` must be from 0.001 to {MAX_TIMEOUT_SECONDS} seconds, not {seconds}"
    );
    Ok(Duration::from_secs_f64(seconds))
}

impl Backend for PythonBackend {
    fn patterns(&self) -> Vec<Pattern> {
        self.rules.patterns()
    }

    fn check(&self, group: Group) -> Result<()> {
        match self.framework.custom {
            Some(_) if Custom::is(group.root()) => drop(Custom::of(group.root())?),
            _ => self.rules.check(group)?,
        }
        (self.framework.check)(group)
    }

    fn infer_layout(&self, group: Group) -> Result<Layouts> {
        if Custom::is(group.root()) { Ok(Layouts::plain()) } else { self.rules.infer_layout(group) }
    }

    fn emit(&self, region: Region) -> Result<Project> {
        let Framework { title, usage, requirements, .. } = *self.framework;
        self.check_free_sizes(region)?;
        let custom = Module::new(self.framework, region, false)?;
        let program = assemble(self.framework, &self.rules, region, &custom, Purpose::Project)?;
        let mut project = Project::default();
        if !custom.operators.is_empty() {
            project = custom.operators.copy_into(project)?.file("operators.py", custom.source()?);
        }
        Ok(project
            .file("model.py", program.source)
            .file(weights::FILE_NAME, program.weights.to_bytes()?)
            .file("requirements.txt", requirements)
            .file("README.md", render(README, &[("title", title), ("usage", usage)])?))
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        Ok(Compiled::new(Remote::new(self.load(region)?, &[])))
    }

    fn takes_free_sizes(&self) -> bool {
        true
    }

    fn template(&self, region: Region) -> Result<Template> {
        let program = self.load(region)?;
        Ok(Template::new(move |symbols| Ok(Compiled::new(Remote::new(program.clone(), symbols)))))
    }

    fn probe(&self) -> Result<()> {
        let Settings { python, module, remedy, .. } = self.worker.settings();
        let is_installed = || {
            let mut command = Command::new(python);
            let output = command.args(["-c", FIND_MODULE, module]).stdin(Stdio::null()).output();
            output.is_ok_and(|output| output.status.success())
        };
        ensure!(
            self.worker.is_running() || is_installed(),
            "{} is not installed for {python:?}: {remedy}",
            self.framework.title
        );
        Ok(())
    }
}
