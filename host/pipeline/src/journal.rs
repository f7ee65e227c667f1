//! The record of a run in progress, through which its stages reach the workspace's cache.

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenon_formats::{onnx, open_model_with};
use tenon_ir::Graph;
use tenon_plugin_api::Result;

use crate::job::Job;
use crate::report::{Failure, Report, Stage, Status};
use crate::workspace::{Cached, Key, Workspace};

const MODEL: &str = "model.onnx";

/// A stage's model, in the cache.
pub struct StoredModel {
    pub path: PathBuf,
    pub key: Key,
}

impl StoredModel {
    pub fn open(&self, job: &Job) -> Result<Graph> {
        Ok(open_model_with(&self.path, &job.registry)?)
    }
}

/// The stages so far. What a run finds goes into the last one.
pub struct Journal<'a> {
    pub workspace: &'a Workspace,
    pub stages: Vec<Stage>,
}

impl Journal<'_> {
    /// Starts a stage, and times its work.
    pub fn stage<T>(&mut self, name: &str, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        tracing::info!("{name}");
        let start = Instant::now();
        self.stages.push(Stage { status: Status::Done, ..Stage::new(name) });
        let result = work(self);
        self.current().duration_s = start.elapsed().as_secs_f64();
        result
    }

    pub fn current(&mut self) -> &mut Stage {
        self.stages.last_mut().expect("all work is in a stage")
    }

    pub fn cached<T: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        key: &Key,
        make: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<Cached<T>> {
        let cached = self.workspace.cached(name, key, make)?;
        self.current().cached &= cached.is_old;
        Ok(cached)
    }

    /// Caches a model, with the original's metadata. Later stages depend on its graph, and not on
    /// how that came about.
    pub fn store(
        &mut self,
        job: &Job,
        name: &str,
        key: &Key,
        make: impl FnOnce() -> Result<Graph>,
    ) -> Result<StoredModel> {
        let cached = self.cached(name, &key.and(&job.metadata), |folder| {
            let graph = make()?;
            onnx::export(&graph, &job.metadata, folder.join(MODEL))?;
            Ok(Key::of_model(&graph))
        })?;
        Ok(StoredModel { path: cached.folder.join(MODEL), key: cached.value })
    }

    /// The report of a run that ended so. A failure is the last stage's.
    pub fn close(mut self, outcome: Result<()>) -> Report {
        let failure = outcome.err().map(|error| {
            let stage = self.current();
            (stage.status, stage.cached) = (Status::Failed, false);
            Failure { stage: stage.name.clone(), cause: error.to_string() }
        });
        Report::new(self.stages, failure)
    }
}
