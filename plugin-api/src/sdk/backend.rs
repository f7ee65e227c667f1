//! The traits that a backend implements.

use std::sync::Arc;

use super::{Blob, Fingerprint, Group, Layouts, Pattern, Region, Run, Update};
use crate::abi::{self, Extension};
use crate::{Result, bail};

/// A backend answers five questions. Only [`compile`](Self::compile) may need its runtime.
///
/// A panic in any method becomes an error that names the backend.
pub trait Backend: Send + Sync + 'static {
    /// The groups of operators that it wants whole.
    fn patterns(&self) -> Vec<Pattern> {
        Vec::new()
    }

    /// Accepts a node or a match of a pattern, or declines it with the reason as the error.
    fn check(&self, group: Group) -> Result<()> {
        bail!("{} is not supported", group.root().op())
    }

    /// The layouts that it wants for an accepted group's inputs and gives for its outputs.
    /// Each input's [`layout`](super::Value::layout) is the one that its producer gives.
    ///
    /// Whoever asks for a layout does the copying: a backend that ever answers with a layout
    /// other than plain finds [`Reorder`](crate::ops::Reorder) nodes in its regions.
    fn infer_layout(&self, _group: Group) -> Result<Layouts> {
        Ok(Layouts::plain())
    }

    /// Source files and weights for a region.
    fn emit(&self, _region: Region) -> Result<Project> {
        bail!("this backend does not write source code")
    }

    /// An executable for a region.
    fn compile(&self, _region: Region) -> Result<Compiled> {
        bail!("this backend does not run models")
    }

    /// Whether [`template`](Self::template) and [`emit`](Self::emit) may be given regions with
    /// [free sizes](crate::sizes). This offers the extension `tenon.sizes`.
    ///
    /// What they give must be right at all sizes that pass the guards which they leave. `check`
    /// has seen only the hints, so they must ask again about whatever it depends on.
    fn takes_free_sizes(&self) -> bool {
        false
    }

    /// Does the part of [`compile`](Self::compile) that is the same at all sizes.
    fn template(&self, _region: Region) -> Result<Template> {
        bail!("this backend compiles each size by itself")
    }

    /// Whether [`rewrite`](Self::rewrite) is asked. This offers the extension `tenon.rewrite`.
    fn gives_rewrites(&self) -> bool {
        false
    }

    /// A text graph of ONNX's operators to put in the place of a node or a match, whether or not it
    /// accepts that. The graph's inputs are the [group's](Group::inputs). It is used if this backend
    /// takes all its nodes, and is not rewritten again.
    fn rewrite(&self, _group: Group) -> Result<Option<String>> {
        Ok(None)
    }

    /// Whether [`cost`](Self::cost) is asked. This offers the extension `tenon.cost`.
    fn gives_costs(&self) -> bool {
        false
    }

    /// The time that it expects an accepted group to take, as a multiple of the time on `cpu`. The
    /// backend with the lowest cost gets the group, and priority only breaks a tie.
    fn cost(&self, _group: Group) -> Result<f32> {
        Ok(1.)
    }

    /// With one, the host keeps what [`Executable::save`] gives, and calls [`load`](Self::load) in place
    /// of `compile` when it meets the region again. This offers `tenon.save` and `tenon.load`.
    fn fingerprint(&self) -> Option<Fingerprint> {
        None
    }

    /// The executable that was saved for this region. If this fails, the region is compiled.
    fn load(&self, _region: Region, _saved: &Blob) -> Result<Compiled> {
        bail!("this backend does not load executables")
    }

    /// The device in whose memory it works, if that is not main memory. This offers the extension
    /// `tenon.device`, and each run then gets tensors there and a stream.
    fn device(&self) -> Option<&dyn super::Device> {
        None
    }

    /// Says why `compile` cannot work on this machine, and what would mend that.
    fn probe(&self) -> Result<()> {
        Ok(())
    }

    /// The extension with this name, if the backend has it.
    fn extension(&self, _name: &str) -> Option<Extension> {
        None
    }
}

/// A compiled region. Runs may overlap, so all that a run changes is in its context.
pub trait Executable: Send + Sync + 'static {
    /// What one run has to itself. The host reuses it for later runs.
    type Context: Send + 'static;

    /// Makes a context.
    fn context(&self) -> Result<Self::Context>;

    /// How much memory each run needs as [`Run::scratch`].
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// Computes the region's outputs.
    fn run(&self, context: &mut Self::Context, run: Run) -> Result<()>;

    /// The inputs whose memory an output can take over, as a cache's can. This offers the extension
    /// `tenon.in-place`, and [`run`](Self::run) must then ask each of those inputs whether it
    /// [is in its output](super::Input::is_in_output).
    fn updates(&self) -> Vec<Update> {
        Vec::new()
    }

    /// The bytes from which [`Backend::load`] makes it again.
    fn save(&self) -> Result<Vec<u8>> {
        bail!("this backend does not save executables")
    }

    /// The extension with this name, if the executable has it.
    fn extension(&self, _name: &str) -> Option<Extension> {
        None
    }
}

impl Fingerprint {
    /// For saved bytes that hold code, or that `load` believes without checking them.
    pub fn of_code(text: &str) -> Self {
        Self { text: text.into(), is_code: true }
    }

    /// For saved bytes that can do no more harm than wrong results, whoever wrote them.
    pub fn of_data(text: &str) -> Self {
        Self { text: text.into(), is_code: false }
    }
}

/// Any [`Executable`], ready to hand to the host. Make it with [`Compiled::new`].
pub struct Compiled(pub(super) abi::Executable);

/// A region that is compiled, but for the values of its symbols.
pub struct Template {
    pub(super) bind: Box<Bind>,
    pub(super) saving: Option<Arc<dyn SavedTemplate>>,
}

/// The slow part of a [`Template`], which the host keeps as it keeps saved executables.
pub trait SavedTemplate: Send + Sync + 'static {
    /// All that has been compiled, if that has changed since the last call or `restore`.
    fn save(&self) -> Result<Option<Vec<u8>>>;

    /// Takes what was saved of the same region with the same guards, but perhaps with other hints.
    /// If this fails, the template must go on as if it had not been called.
    fn restore(&self, saved: &Blob) -> Result<()>;
}

type Bind = dyn Fn(&[i64]) -> Result<Compiled> + Send + Sync;

impl Template {
    /// `bind` is given a value for each symbol, which [`Size::at`](crate::sizes::Size::at) takes.
    /// If it fails, the host plans the model for exactly those sizes.
    pub fn new(bind: impl Fn(&[i64]) -> Result<Compiled> + Send + Sync + 'static) -> Self {
        Self { bind: Box::new(bind), saving: None }
    }

    /// Lets the host keep what binding compiles, if the backend has a
    /// [fingerprint](Backend::fingerprint).
    pub fn saving(self, saving: Arc<dyn SavedTemplate>) -> Self {
        Self { saving: Some(saving), ..self }
    }
}

/// The files that [`Backend::emit`] gives, and the commands that build them.
#[derive(Default)]
pub struct Project(pub(super) abi::Project);

impl Project {
    /// Adds a file, at a path inside the project's folder.
    pub fn file(mut self, path: &str, contents: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        self.0.files.push(abi::File { path: path.into(), contents: Blob::new(contents) });
        self
    }

    /// Adds a command that `tenon emit --build` runs in the project's folder, with no shell.
    pub fn build_command(mut self, words: &[&str]) -> Self {
        self.0.build.push(words.iter().map(|&word| word.into()).collect());
        self
    }
}
