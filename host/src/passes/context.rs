//! The settings and instruments that every pass is handed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenon_ir::{Graph, Origin};

use super::{Error, Result};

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
    /// Whether the verifier runs after every pass. It does by default in a debug build.
    pub verify: bool,
    /// What watches the passes.
    pub instruments: Vec<Arc<dyn Instrument>>,
}

/// Watches passes, and may stop their rewrites.
pub trait Instrument: Send + Sync {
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
            verify: cfg!(debug_assertions),
            instruments: Vec::new(),
        }
    }
}

impl PassContext {
    /// Sets an option from text, as `--pass-option` gives it.
    pub fn set_option(&mut self, key: &str, value: &str) -> Result<()> {
        let error = |reason| Error::Option { key: key.into(), reason };
        let invalid = |kind| error(format!("`{value}` is not {kind}"));
        match key {
            "fold_growth_limit" => {
                self.fold_growth_limit = value.parse().map_err(|_| invalid("a number of bytes"))?;
            }
            "verify" => self.verify = value.parse().map_err(|_| invalid("`true` or `false`"))?,
            _ => return Err(error("the options are `fold_growth_limit` and `verify`".into())),
        }
        Ok(())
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
