//! A user's choices for a session, by name.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use tenon_manager::Device;
use tenon_partition::Rule;

/// How a model is to be run. These are the command line's options for backends.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Choices {
    /// The backends in order of priority, of which the last may be `reference`. Without them, the
    /// default ones are used, and after those any that a rule names.
    pub backends: Option<Vec<String>>,
    /// The last one that matches a node wins.
    pub rules: Vec<Rule>,
    /// Whether falling back to `reference` is an error.
    pub strict: bool,
    /// Each is a `BACKEND.KEY=VALUE`.
    pub options: Vec<String>,
    /// A type such as `bf16`, for every backend that offers it. Among the defaults, those come first.
    pub precision: Option<String>,
    /// How long may be spent on placing nodes by measurement, if any time at all.
    pub tune: Option<Duration>,
    /// The sizes to plan for at once, by the name that the model's inputs give to a dimension.
    pub ranges: BTreeMap<String, RangeInclusive<usize>>,
    /// How many threads compute, in a pool of the session's own. Zero means the pool that the
    /// whole process shares, which has one thread for each processor.
    pub threads: usize,
    /// 0 leaves the arithmetic alone, 1 makes exact rewrites, and the default, 2, also those that
    /// change rounding.
    pub opt_level: Option<u8>,
    /// Folders in which plugins are looked for first.
    pub plugin_dirs: Vec<PathBuf>,
    /// The only device that backends may compute on, unless `backends` or a rule names them.
    pub device: Option<Device>,
    /// Whether to map the model's own files rather than private copies, so that processes share
    /// their pages. The files must then not be changed in place while the session is open.
    pub map_weights: bool,
    /// Whether to use the compiled code in a bundle, which then runs with your rights as a plugin
    /// does. Otherwise those regions are compiled again.
    pub trust_bundle: bool,
}
