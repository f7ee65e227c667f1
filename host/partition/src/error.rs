//! Why a graph cannot be partitioned.

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to partition a graph.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message shows what its fields are")]
pub enum Error {
    /// A call into a backend failed.
    #[error(transparent)]
    Plugin(#[from] tenon_manager::Error),
    /// A pass left a graph that does not verify, or could not dump it.
    #[error(transparent)]
    Pass(#[from] tenon_passes::Error),
    /// A decomposition or a constant could not be built.
    #[error("{0}")]
    Graph(tenon_plugin_api::Error),
    /// The text is not a placement rule.
    #[error("`{0}` is not a placement rule: write `op:OPERATOR=BACKEND` or `GLOB=BACKEND`")]
    RuleSyntax(String),
    /// A rule names a backend that is not in use.
    #[error("rule `{rule}`: `{backend}` is not among the backends, which are {known}")]
    RuleBackend { rule: String, backend: String, known: String },
    /// A backend declines a node that a rule gives it.
    #[error("rule `{rule}`: `{backend}` declines {node}: {reason}")]
    RuleDeclined { rule: String, backend: String, node: String, reason: String },
    /// A backend declines a composite that bears its name.
    #[error("composite `{name}` at {node} cannot go to its backend: {reason}")]
    CompositeDeclined { name: String, node: String, reason: String },
    /// Under `strict`, these nodes have no backend. Each entry gives every backend's reason.
    #[error("--strict forbids `reference`, and no backend takes these nodes:\n  {}", .0.join("\n  "))]
    Strict(Vec<String>),
    /// A backend that was to take a whole graph declines these nodes.
    #[error("`{backend}` cannot take the whole model:\n  {}", nodes.join("\n  "))]
    NotWhole { backend: String, nodes: Vec<String> },
    /// There is no such pass.
    #[error("there is no placement pass `{pass}`: the choices are {known}")]
    UnknownPass { pass: String, known: String },
    /// A pass that every plan needs is disabled.
    #[error("the pass `{0}` cannot be disabled: no plan can be made without it")]
    Required(&'static str),
}

impl From<tenon_plugin_api::Error> for Error {
    fn from(error: tenon_plugin_api::Error) -> Self {
        Self::Graph(error)
    }
}
