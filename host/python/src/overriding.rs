//! Runs a model with other contents for the initialisers that are also its inputs.
//!
//! Such initialisers are constants, which backends fold and pack, until a run gives one. That run
//! uses a second session, in which all that have been given so far are inputs.

use std::sync::{Arc, Mutex, PoisonError};

use tenon::{Result, Tensor, Type};
use tenon_formats::{NamedTensors, initializer_to_input};
use tenon_runtime::{Session, SessionOptions};

pub struct Overriding {
    /// The name and declared type of each initialiser that may be overridden.
    pub declared: Vec<(String, Type)>,
    options: SessionOptions,
    latest: Mutex<Option<Arc<Variant>>>,
}

/// A session in which some initialisers are inputs.
pub struct Variant {
    pub session: Session,
    /// Their contents in the model.
    defaults: NamedTensors,
}

impl Overriding {
    pub fn new(declared: Vec<(String, Type)>, options: SessionOptions) -> Self {
        Self { declared, options, latest: Mutex::default() }
    }

    /// The session for a run that gives the inputs with these names, unless `usual` serves.
    pub fn variant(&self, usual: &Session, given: &[&str]) -> Result<Option<Arc<Variant>>> {
        let is_given = |name: &str| given.contains(&name);
        if !self.declared.iter().any(|(name, _)| is_given(name)) {
            return Ok(None);
        }
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let is_input = |name: &str| {
            latest.iter().flat_map(|variant| &variant.defaults).any(|(own, _)| own == name)
        };
        if self.declared.iter().any(|(name, _)| is_given(name) && !is_input(name)) {
            let (mut graph, mut defaults) = (usual.graph().clone(), Vec::new());
            for (name, ty) in self.declared.iter().filter(|it| is_given(&it.0) || is_input(&it.0)) {
                defaults.push((name.clone(), initializer_to_input(&mut graph, name, ty)?));
            }
            let session = Session::new(graph, self.options.clone())?;
            *latest = Some(Arc::new(Variant { session, defaults }));
        }
        Ok(latest.clone())
    }
}

impl Variant {
    /// The model's own contents for those of its added inputs that a run does not give.
    pub fn defaults_besides(&self, given: &[&str]) -> Vec<(String, Tensor)> {
        self.defaults.iter().filter(|(name, _)| !given.contains(&&**name)).cloned().collect()
    }
}
