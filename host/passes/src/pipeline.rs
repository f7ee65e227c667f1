//! The passes that simplify a graph, and their order.

use tenon_ir::{Graph, Node};
use tenon_plugin_api::ops::DequantizeLinear;

use crate::rewrite::apply_rules;
use crate::{Folder, PassContext, Result, algebra, batch_norm, cse, fold, fuse, quant, recognize};

/// A pass that leaves a graph's results as they are, up to rounding.
pub struct Pass {
    /// What `--disable-pass` and `tenon opt --passes` call it.
    pub name: &'static str,
    /// The lowest optimisation level that runs it. Some run only when they are named.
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

const TO_INTEGER: Pass =
    Pass { name: quant::TO_INTEGER, level: 2, general: false, body: quant::fake_quant_to_integer };

const KEEP_PACKED: Pass = Pass {
    name: "keep-weights-packed",
    level: 2,
    general: false,
    body: |graph, cx, folder| match graph.nodes().iter().any(Node::is::<DequantizeLinear>) {
        true => apply_rules(graph, cx, folder, quant::blocks::RULES),
        false => Ok(()),
    },
};

const LEGALIZE: Pass =
    Pass { name: "qnn-legalize", level: 2, general: false, body: quant::legalize };

const FUSE: Pass = Pass {
    name: "fuse-ops",
    level: u8::MAX,
    general: false,
    body: |graph, _, _| {
        fuse::fuse_ops(graph);
        Ok(())
    },
};

const DEFUSE: Pass = Pass {
    name: "defuse-ops",
    level: u8::MAX,
    general: true,
    body: |graph, _, _| {
        fuse::defuse_ops(graph);
        Ok(())
    },
};

/// Every such pass.
pub const PASSES: [Pass; 11] = [
    DEAD_CODE,
    TO_INTEGER,
    KEEP_PACKED,
    FOLD,
    SIMPLIFY,
    COMMON,
    LEGALIZE,
    RECOGNIZE,
    BATCH_NORM,
    FUSE,
    DEFUSE,
];

impl Pass {
    /// Runs the pass, whatever the context's level and disabled passes.
    pub fn run(&self, graph: &mut Graph, cx: &PassContext, folder: &Folder) -> Result<()> {
        cx.instrument(self.name, graph, |graph| (self.body)(graph, cx, folder))
    }
}

/// Runs the passes that the context asks for, of those that suit the graph's form.
pub fn simplify(graph: &mut Graph, cx: &PassContext, folder: &Folder) -> Result<()> {
    let is_normal = graph.opset.is_none();
    // Folding would turn quantised weights into floats, so the rewrites that keep them come first.
    // Simplifying can expose constants, and recognising leaves transposes that cancel.
    [
        DEAD_CODE,
        TO_INTEGER,
        KEEP_PACKED,
        FOLD,
        SIMPLIFY,
        FOLD,
        COMMON,
        LEGALIZE,
        RECOGNIZE,
        BATCH_NORM,
        SIMPLIFY,
    ]
    .iter()
    .filter(|pass| {
        pass.level <= cx.opt_level && cx.is_enabled(pass.name) && (is_normal || pass.general)
    })
    .try_for_each(|pass| pass.run(graph, cx, folder))
}
