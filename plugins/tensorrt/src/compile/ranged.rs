//! The engine of a region with free sizes. A size outside its range replaces it by a wider one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenon_plugin_api::sdk::{Blob, Level, SavedTemplate};
use tenon_plugin_api::{Result, ensure};

use super::{Compiler, Loaded, Runner};
use crate::network::Network;
use crate::profile::Profile;

pub struct Ranged {
    compiler: Arc<Compiler>,
    network: Network,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    current: Option<(Profile, Runner)>,
    /// Those for which no engine could be made, and which are not tried again.
    failed: Vec<Profile>,
}

impl Ranged {
    pub fn new(compiler: Arc<Compiler>, network: Network) -> Self {
        Self { compiler, network, state: Mutex::default() }
    }

    /// The engine for these values of the symbols.
    pub fn bind(&self, values: &[i64]) -> Result<Runner> {
        let (mut state, network) = (self.state(), &self.network);
        let point = Profile { low: values.into(), high: values.into() };
        if let Some((_, runner)) = state.current.as_ref().filter(|it| it.0.covers(&point, network))
        {
            return Ok(runner.clone());
        }
        let earlier = state.current.as_ref().map(|(profile, _)| profile);
        let profile = Profile::around(&network.symbols, values, earlier);
        ensure!(profile.covers(&point, network), "its inputs do not all grow with the free sizes");
        ensure!(!state.failed.contains(&profile), "no engine could be made for this range");
        match self.compiler.build(network, profile.clone()) {
            Ok(loaded) => state.install(loaded, network),
            Err(why) => {
                let warning = format!("{why}\nthe sizes in that range each get their own engine");
                self.compiler.host.log(Level::WARNING, &warning);
                state.failed.push(profile);
                Err(why)
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Earlier bindings go on to the new engine, if it takes all their sizes.
    fn install(&mut self, loaded: Loaded, network: &Network) -> Result<Runner> {
        let profile = loaded.profile.clone();
        let runner = match self.current.take().filter(|it| profile.covers(&it.0, network)) {
            Some((_, runner)) => {
                runner.replace(loaded);
                runner
            }
            None => Runner::new(loaded, network)?,
        };
        self.current = Some((profile, runner.clone()));
        Ok(runner)
    }
}

impl SavedTemplate for Ranged {
    fn save(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.state().current.as_ref().and_then(|(_, runner)| runner.take_unsaved()))
    }

    fn restore(&self, saved: &Blob) -> Result<()> {
        let loaded = self.compiler.load(&self.network, saved)?;
        self.state().install(loaded, &self.network).map(drop)
    }
}
