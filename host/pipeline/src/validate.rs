//! Finds what is wrong with the tools' tables and plans, before any long work starts.

use tenon_plugin_api::{Result, ensure};

use crate::job::Job;
use crate::model::Model;
use crate::plan::{Plan, PlanFile};
use crate::tool::Tool;
use crate::track;
use crate::workspace::Workspace;

pub fn validate_tools(job: &Job, workspace: &Workspace) -> Result<()> {
    let config = &job.config;
    if job.order.is_empty() && config.track.is_none() {
        return Ok(());
    }
    let model = Model::new(job.parsed()?, job.example())?;
    validate(job, &config.prune, &model, workspace)?;
    validate(job, &config.distil, &model, workspace)?;
    validate(job, &config.quantise, &model, workspace)?;
    let Some(table) = &config.track else { return Ok(()) };
    track::validate(table, &model, &job.model_key, workspace).map_err(|why| why.context("[track]"))
}

fn validate<T: Tool>(
    job: &Job,
    tool: &Option<T>,
    model: &Model,
    workspace: &Workspace,
) -> Result<()> {
    let Some(tool) = tool else { return Ok(()) };
    let file = PlanFile::new(T::NAME, tool.plan(), workspace);
    if file.is_users(workspace) {
        let plan = Plan::read(&file.path, T::NAME, &job.model_key)?;
        plan.entries::<T::Decision>().map_err(|why| why.context(file.path.display()))?;
    } else if T::HAS_ARRAYS {
        let arrays = file.arrays();
        let is_free = tool.plan().is_none() || !arrays.exists();
        ensure!(is_free, "the new plan's weights would replace {}: move it away", arrays.display());
    }
    tool.validate(&job.bench(T::NAME, model))
        .map_err(|why| why.context(format_args!("[{}]", T::NAME)))
}
