//! The passes that simplify a graph, and their order.

use tenon_ir::Graph;

use super::rewrite::apply_rules;
use super::{Folder, PassContext, Result, algebra, batch_norm, cse, fold, recognize};

/// A pass that leaves a graph's results as they are, up to rounding.
pub struct Pass {
    /// What `--disable-pass` and `tenon opt --passes` call it.
    pub name: &'static str,
    /// The lowest optimisation level that runs it.
    pub level: u8,
    /// Whether it also works on the general form.
    pub general: bool,
    body: fn(&mut Graph, &PassContext, &Folder) -> Result<()>,
}

const DEAD_CODE: Pass = Pass {
    name: "dead-code",
    level: 1,
    general: true,
    body: |graph, _, _| {
        graph.remove_dead_nodes();
        graph.remove_unused_values();
        Ok(())
    },
};

const FOLD: Pass =
    Pass { name: "fold-constants", level: 1, general: true, body: fold::fold_constants };

const COMMON: Pass =
    Pass { name: "common-subexpressions", level: 1, general: true, body: cse::merge_common };

const SIMPLIFY: Pass = Pass {
    name: "simplify",
    level: 1,
    general: false,
    body: |graph, cx, folder| apply_rules(graph, cx, folder, algebra::RULES),
};

const RECOGNIZE: Pass = Pass {
    name: "recognize",
    level: 2,
    general: false,
    body: |graph, cx, folder| apply_rules(graph, cx, folder, recognize::RULES),
};

const BATCH_NORM: Pass = Pass {
    name: "fold-batch-norm",
    level: 2,
    general: false,
    body: |graph, cx, folder| apply_rules(graph, cx, folder, batch_norm::RULES),
};

/// Every such pass.
pub const PASSES: [Pass; 6] = [DEAD_CODE, FOLD, SIMPLIFY, COMMON, RECOGNIZE, BATCH_NORM];

impl Pass {
    /// Runs the pass, whatever the context's level and disabled passes.
    pub fn run(&self, graph: &mut Graph, cx: &PassContext, folder: &Folder) -> Result<()> {
        cx.instrument(self.name, graph, |graph| (self.body)(graph, cx, folder))
    }
}

/// Runs the passes that the context asks for on a graph in normal form.
pub fn simplify(graph: &mut Graph, cx: &PassContext, folder: &Folder) -> Result<()> {
    // Simplifying can expose constants, and recognising leaves transposes that cancel.
    [DEAD_CODE, FOLD, SIMPLIFY, FOLD, COMMON, RECOGNIZE, BATCH_NORM, SIMPLIFY]
        .iter()
        .filter(|pass| pass.level <= cx.opt_level && cx.is_enabled(pass.name))
        .try_for_each(|pass| pass.run(graph, cx, folder))
}
