//! The last stage: a folder with the result, and with all that the pipeline needs to run again.

use std::fs;
use std::path::{Path, PathBuf};

use tenon_plugin_api::{Result, ensure};
use toml::{Table, Value};

use super::config::{FORMAT, ROOT};
use super::dataset;
use super::job::Job;
use super::plan::PlanFile;
use super::stages::Stored;
use super::workspace::{Key, Workspace, copy};
use crate::onnx;
use crate::plugins::{Manifest, Source};

/// The file that marks a folder as exported, and holds a hash of each plan as it was written.
const MARK: &str = ".tenon-export.json";
/// Each tool's table, under every spelling.
const TABLES: [(&str, &str); 4] =
    [("prune", "prune"), ("distil", "distill"), ("quantise", "quantize"), ("track", "track")];

#[derive(serde::Deserialize, serde::Serialize)]
struct Mark {
    format: i64,
    plans: Vec<(PathBuf, Key)>,
}

fn destination(job: &Job, workspace: &Workspace) -> PathBuf {
    job.config.export.path.clone().unwrap_or_else(|| workspace.path("export"))
}

/// Fails if exporting would replace anything that is the user's.
pub fn validate(job: &Job, file: &Path, workspace: &Workspace) -> Result<()> {
    let folder = destination(job, workspace);
    let check = || {
        if !folder.exists() || fs::read_dir(&folder)?.next().is_none() {
            return Ok(());
        }
        ensure!(folder.join(MARK).is_file(), "it is not empty, and no pipeline exported it");
        let real = folder.canonicalize()?;
        let is_inside = |path: &Path| path.canonicalize().is_ok_and(|it| it.starts_with(&real));
        ensure!(
            !is_inside(file) && !is_inside(&workspace.path("")),
            "this pipeline runs from there"
        );
        let Mark { plans, .. } = serde_json::from_slice(&fs::read(folder.join(MARK))?)?;
        for (path, key) in plans.iter().filter(|(path, _)| folder.join(path).exists()) {
            ensure!(
                Key::of_file(&folder.join(path))? == *key,
                "{} has been edited: move it away",
                path.display()
            );
        }
        Ok(())
    };
    check().map_err(|why| why.context(format_args!("cannot export to {}", folder.display())))
}

/// Writes the folder beside its destination, and then moves it there.
pub fn export(
    job: &Job,
    text: &str,
    model: &Stored,
    project: Option<&Path>,
    workspace: &Workspace,
) -> Result<()> {
    let folder = destination(job, workspace);
    let parent = folder.parent().unwrap_or(&folder);
    fs::create_dir_all(parent)?;
    let staging = tempfile::tempdir_in(parent)?;
    let draft = staging.path().join("new");
    copy_tree(&model.path, &draft.join("model.onnx"))?;
    let weights = model.path.with_added_extension("data");
    if weights.exists() {
        copy(&weights, &draft.join("model.onnx.data"))?;
    }
    project.iter().try_for_each(|project| copy_tree(project, &draft.join("project")))?;

    let mut file: Table = text.parse()?;
    let marked = |path: &str| Value::from(format!("{ROOT}/{path}"));
    file.insert("format".into(), FORMAT.into());
    file.remove("export");
    file.insert("model".into(), marked(&copy_original(job, &draft)?));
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
    let mut mark = Mark { format: FORMAT, plans: Vec::new() };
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
        if plan.arrays().exists() {
            copy(&plan.arrays(), &draft.join(&name).with_extension("npz"))?;
        }
        mark.plans.push((PathBuf::from(&name), Key::of_file(&plan.path)?));
        let key = if file.contains_key(tool) { tool } else { alias };
        file[key].as_table_mut().map(|table| table.insert("plan".into(), marked(&name)));
    }
    fs::write(draft.join("pipeline.toml"), toml::to_string(&file)?)?;
    fs::write(draft.join(MARK), serde_json::to_vec(&mark)?)?;

    if folder.exists() {
        // One step, so that an interruption leaves one whole folder or the other.
        let (here, flags) = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
        rustix::fs::renameat_with(here, &draft, here, &folder, flags)?;
        keep_strays(&draft, &folder)?;
    } else {
        fs::rename(&draft, &folder)?;
    }
    tracing::info!("  wrote {}", folder.display());
    Ok(())
}

/// Moves what a user has added to the old folder into the new one.
fn keep_strays(old: &Path, new: &Path) -> Result<()> {
    for entry in fs::read_dir(old)? {
        let name = entry?.file_name();
        let is_ours =
            ["project", "plans", "plugins", "model.onnx.data"].iter().any(|it| name == *it);
        if !is_ours && !new.join(&name).exists() {
            fs::rename(old.join(&name), new.join(&name))?;
        }
    }
    Ok(())
}

/// Copies the original model, with the files that hold its weights, and gives its new path.
fn copy_original(job: &Job, draft: &Path) -> Result<String> {
    let path = &job.config.model;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    for name in
        onnx::external_files(path, &job.registry)?.iter().map(String::as_str).chain([&*name])
    {
        copy(&path.with_file_name(name), &draft.join("original").join(name))?;
    }
    Ok(format!("original/{name}"))
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    if !from.is_dir() {
        fs::create_dir_all(to.with_file_name(""))?;
        return Ok(fs::copy(from, to).map(drop)?);
    }
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy_tree(&from.join(&name), &to.join(name))
    })
}
