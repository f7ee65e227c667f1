//! The last stage: a folder with the result, and with all that the pipeline needs to run again.

use std::fs;
use std::path::{Path, PathBuf};

use tenon_formats::disk::{OwnedFolder, files_in};
use tenon_formats::onnx;
use tenon_manager::{Manifest, Source};
use tenon_plugin_api::{Result, ensure};
use toml::{Table, Value};

use crate::config::{FORMAT, ROOT};
use crate::dataset;
use crate::job::Job;
use crate::plan::{Plan, PlanFile};
use crate::request::Request;
use crate::workspace::{Workspace, copy};

/// Each tool's table, under every spelling.
const TABLES: [(&str, &str); 4] =
    [("prune", "prune"), ("distil", "distill"), ("quantise", "quantize"), ("track", "track")];

fn destination(job: &Job, workspace: &Workspace) -> PathBuf {
    job.config.export.path.clone().unwrap_or_else(|| workspace.path("export"))
}

fn owned<'a>(path: &'a Path, job: &'a Job, request: &Request) -> OwnedFolder<'a> {
    OwnedFolder { path, writer: "export", force: request.options.force, inputs: &job.inputs }
}

/// Fails if exporting is known to replace anything that is the user's.
pub fn validate(job: &Job, request: &Request, workspace: &Workspace) -> Result<()> {
    let folder = destination(job, workspace);
    if let Ok(real) = folder.canonicalize() {
        let is_inside = |path: &Path| path.canonicalize().is_ok_and(|it| it.starts_with(&real));
        ensure!(
            !is_inside(request.file) && !is_inside(&workspace.path("")),
            "cannot export to {}: this pipeline runs from there",
            folder.display()
        );
    }
    Ok(owned(&folder, job, request).check()?)
}

/// Exports the model in the file `model`, and the project that was built from it, if any.
pub fn export(
    job: &Job,
    request: &Request,
    model: &Path,
    project: Option<&Path>,
    workspace: &Workspace,
) -> Result<()> {
    let folder = destination(job, workspace);
    owned(&folder, job, request).replace(|draft| {
        let exported = draft.join("model.onnx");
        copy(model, &exported)?;
        if onnx::weights_file(model).exists() {
            copy(&onnx::weights_file(model), &onnx::weights_file(&exported))?;
        }
        project.iter().try_for_each(|project| copy_tree(project, &draft.join("project")))?;
        write_sources(job, request.text, workspace, draft)
    })?;
    tracing::info!("  wrote {}", folder.display());
    Ok(())
}

/// Copies the original, the data, the plugins and the plans, with a pipeline file that names them.
fn write_sources(job: &Job, text: &str, workspace: &Workspace, draft: &Path) -> Result<()> {
    let mut file: Table = text.parse()?;
    let marked = |path: &str| Value::from(format!("{ROOT}/{path}"));
    file.insert("format".into(), FORMAT.into());
    file.remove("export");
    file.insert("model".into(), marked(&copy_original(job, draft)?));
    let sets = [
        ("path", Some(&job.config.dataset.path)),
        ("validation", job.config.dataset.validation.as_ref()),
    ];
    for (key, path) in sets.into_iter().filter_map(|(key, path)| Some((key, path?))) {
        let name = format!("data/{}", key.replace("path", "samples"));
        for (index, from) in dataset::files(path)?.iter().enumerate() {
            copy(from, &draft.join(format!("{name}/{index:06}.npz")))?;
        }
        file["dataset"].as_table_mut().map(|table| table.insert(key.into(), marked(&name)));
    }
    let mut plugins = Vec::new();
    for plugin in &job.plugins {
        let (name, library) = (format!("plugins/{}", plugin.name()), plugin.library()?);
        let Source::File(manifest) = plugin.source() else { continue };
        copy(manifest, &draft.join(&name).join(Manifest::FILE))?;
        copy(&library, &draft.join(&name).join(library.file_name().unwrap_or_default()))?;
        plugins.push(marked(&name));
    }
    file.insert("plugins".into(), plugins.into());
    let config = &job.config;
    let named = [
        config.prune.as_ref().map(|tool| &tool.plan),
        config.distil.as_ref().map(|tool| &tool.plan),
        config.quantise.as_ref().map(|tool| &tool.plan),
        config.track.as_ref().map(|tool| &tool.plan),
    ];
    for ((tool, alias), named) in
        TABLES.into_iter().zip(named).filter_map(|(it, named)| Some((it, named?)))
    {
        let (plan, name) =
            (PlanFile::new(tool, named.as_deref(), workspace), format!("plans/{tool}.json"));
        copy(&plan.path, &draft.join(&name))?;
        if plan.arrays().exists() && Plan::read(&plan.path, tool, &job.model_key)?.has_arrays() {
            copy(&plan.arrays(), &draft.join(&name).with_extension("npz"))?;
        }
        let key = if file.contains_key(tool) { tool } else { alias };
        file[key].as_table_mut().map(|table| table.insert("plan".into(), marked(&name)));
    }
    Ok(fs::write(draft.join("pipeline.toml"), toml::to_string(&file)?)?)
}

/// Copies the original model, with the files that hold its weights, and gives its new path.
fn copy_original(job: &Job, draft: &Path) -> Result<String> {
    let path = &job.config.model;
    let name = Path::new(path.file_name().unwrap_or_default());
    for name in job.external_data.iter().map(PathBuf::as_path).chain([name]) {
        copy(&path.with_file_name(name), &draft.join("original").join(name))?;
    }
    Ok(format!("original/{}", name.display()))
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    files_in(from)?.iter().try_for_each(|name| copy(&from.join(name), &to.join(name)))
}
