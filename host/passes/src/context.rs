//! The settings and instruments that every pass is handed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tenon_ir::{Graph, Origin};

use crate::freedom::Ranges;
use crate::{Error, Result};

/// How passes run. It is passed, never global.
#[derive(Clone)]
pub struct PassContext {
    /// 0 leaves the model's arithmetic alone, 1 adds the exact rewrites, and 2 also those that
    /// change rounding.
    pub opt_level: u8,
    /// The names of passes to skip.
    pub disabled: BTreeSet<String>,
    /// The most bytes by which folding one node may grow the constants.
    pub fold_growth_limit: usize,
    /// The dimensions of the model's inputs that are planned for a whole range from the first run.
    pub ranges: Ranges,
    /// Whether the verifier runs after every pass. It does by default in a debug build.
    pub verify: bool,
    /// Whether a quantised subgraph with a missing or failing rule is an error.
    pub hard_fail: bool,
    /// Whether operators on dequantised inputs are converted alone when no quantise follows.
    pub use_qat: bool,
    /// Whether this is the context of a constant expression inside a pass.
    pub is_derived: bool,
    /// What watches the passes.
    pub instruments: Vec<Arc<dyn Instrument>>,
}

/// Why a pass left one of the model's nodes as it was.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Note {
    /// The pass.
    pub pass: &'static str,
    /// The node's name.
    pub node: String,
    /// Its operator.
    pub op: String,
    /// What stood in the way.
    pub reason: String,
}

/// Watches passes, and may stop their rewrites.
pub trait Instrument: Send + Sync {
    /// Is shown the context that each pass is about to run under.
    fn before_pass(&self, _pass: &str, _cx: &PassContext) {}

    /// Is told why a pass left a node as it was.
    fn note(&self, _note: &Note) {}

    /// Is shown each pass's result.
    fn after_pass(&self, _pass: &str, _graph: &Graph, _elapsed: Duration) {}

    /// Is asked before each rewrite takes effect.
    fn allow_rewrite(&self, _rewrite: &str, _node: &Origin) -> bool {
        true
    }
}

impl Default for PassContext {
    fn default() -> Self {
        Self {
            opt_level: 2,
            disabled: BTreeSet::new(),
            fold_growth_limit: 64 << 20,
            ranges: Ranges::new(),
            verify: cfg!(debug_assertions),
            hard_fail: false,
            use_qat: false,
            is_derived: false,
            instruments: Vec::new(),
        }
    }
}

impl PassContext {
    /// Sets an option from text, as `--pass-option` gives it.
    pub fn set_option(&mut self, key: &str, value: &str) -> Result<()> {
        let error = |reason| Error::Option { key: key.into(), reason };
        let invalid = |kind| error(format!("`{value}` is not {kind}"));
        let flag = || value.parse::<bool>().map_err(|_| invalid("`true` or `false`"));
        match key {
            "fold_growth_limit" => {
                self.fold_growth_limit = value.parse().map_err(|_| invalid("a number of bytes"))?;
            }
            "hard_fail" => self.hard_fail = flag()?,
            "use_qat" => self.use_qat = flag()?,
            "verify" => self.verify = flag()?,
            _ => {
                let known = "`fold_growth_limit`, `hard_fail`, `use_qat` and `verify`";
                return Err(error(format!("the options are {known}")));
            }
        }
        Ok(())
    }

    /// The context for evaluating a constant expression inside a pass: no pass is disabled, and
    /// all else is inherited.
    pub fn derived(&self) -> Self {
        Self { disabled: BTreeSet::new(), is_derived: true, ..self.clone() }
    }

    /// Whether a pass has not been disabled.
    pub fn is_enabled(&self, pass: &str) -> bool {
        !self.disabled.contains(pass)
    }

    /// Runs `body` as the pass `pass`: times it, shows its result to the instruments, and
    /// verifies that.
    pub fn instrument<T, E: From<Error>>(
        &self,
        pass: &str,
        graph: &mut Graph,
        body: impl FnOnce(&mut Graph) -> Result<T, E>,
    ) -> Result<T, E> {
        self.instruments.iter().for_each(|instrument| instrument.before_pass(pass, self));
        let start = Instant::now();
        let result = body(graph)?;
        let elapsed = start.elapsed();
        tracing::debug!("{pass} took {elapsed:.1?} and left {} nodes", graph.nodes().len());
        self.instruments.iter().for_each(|instrument| instrument.after_pass(pass, graph, elapsed));
        if self.verify {
            let broken = |faults| Error::Broken { pass: pass.into(), faults };
            tenon_ops::infer_types(graph).map_err(broken)?;
        }
        Ok(result)
    }

    /// Whether every instrument lets a rewrite take effect.
    pub fn allow_rewrite(&self, rewrite: &str, node: &Origin) -> bool {
        self.instruments.iter().all(|instrument| instrument.allow_rewrite(rewrite, node))
    }
}
