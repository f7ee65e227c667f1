//! A folder that a command writes again and again, and that its user may work in too.
//!
//! A record in the folder holds a hash of each file as Tenon wrote it. Only a file that still has
//! its hash is Tenon's to replace or delete.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use tenon_plugin_api::{Result, bail, ensure};

use super::drafts::DraftFolder;
use super::error::{FileError, in_file};
use super::identity::refuse_input;
use super::read::open_regular;
use super::write::inherit_access;

const VERSION: u32 = 2;

/// How many files a refusal names.
const NAMED_FILES: usize = 10;

/// The hash of each file, by its path in the folder.
type Hashes = BTreeMap<PathBuf, String>;

/// A record without hashes vouches for no file.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Record {
    version: u32,
    hashes: Hashes,
}

/// A folder that one command writes.
pub struct OwnedFolder<'a> {
    /// Where it is. It need not exist.
    pub path: &'a Path,
    /// The command, as in `emit`. The record is named after it.
    pub writer: &'a str,
    /// Whether the user's files may be replaced or deleted.
    pub force: bool,
    /// The files that the command reads, which not even `force` lets it replace.
    pub inputs: &'a [PathBuf],
}

impl OwnedFolder<'_> {
    /// Fails on what is known to stop [`replace`](Self::replace) before any new file is.
    pub fn check(&self) -> Result<(), FileError> {
        in_file(self.path, || {
            let earlier = self.earlier()?;
            self.files_to_remove(&earlier, &Hashes::new()).map(drop)
        })
    }

    /// Has `fill` write the new files into an empty folder, and then puts them in place of the
    /// earlier ones. The user's other files stay. If anything fails, nothing has changed.
    pub fn replace(&self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<(), FileError> {
        let is_new = !self.path.exists();
        let result = in_file(self.path, || {
            self.earlier()?;
            fs::create_dir_all(self.path)?;
            // The draft is inside, since the folder may be a mount point or its parent read-only.
            let draft = DraftFolder::new(self.path)?;
            let [new, old] = ["new", "old"].map(|name| draft.path().join(name));
            fs::create_dir(&new)?;
            fill(&new)?;
            self.commit(&new, &old)
        });
        if result.is_err() && is_new {
            fs::remove_dir(self.path).ok();
        }
        result
    }

    fn record_name(&self) -> PathBuf {
        format!(".tenon-{}.json", self.writer).into()
    }

    /// What the record says. Fails for a folder that is not this command's.
    fn earlier(&self) -> Result<Hashes> {
        let (name, writer) = (self.record_name(), self.writer);
        if !self.path.join(&name).exists() {
            let is_empty = !self.path.exists()
                || fs::read_dir(self.path)?.all(|it| it.is_ok_and(|it| DraftFolder::is_draft(&it)));
            ensure!(
                is_empty || self.force,
                "the folder is not empty, and no {writer} wrote it; --force writes into it"
            );
            return Ok(Hashes::new());
        }
        let read = || -> Result<Record> {
            let record: Record = serde_json::from_slice(&fs::read(self.path.join(&name))?)?;
            ensure!(record.version <= VERSION, "a newer Tenon wrote it");
            Ok(record)
        };
        let mut hashes = match read() {
            Err(_) if self.force => Hashes::new(),
            record => record.map_err(|why| why.context(name.display()))?.hashes,
        };
        hashes.retain(|path, _| path.components().all(|it| matches!(it, Component::Normal(_))));
        Ok(hashes)
    }

    /// The files that are in the way of `new` or no part of it. Fails if any is the user's.
    fn files_to_remove(&self, earlier: &Hashes, new: &Hashes) -> Result<Vec<PathBuf>> {
        let (mut removed, mut users) = (Vec::new(), Vec::new());
        for name in earlier.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let mut folders = name.ancestors().skip(1).filter(|it| *it != Path::new(""));
            if let Some(link) = folders.find(|folder| self.path.join(folder).is_symlink()) {
                ensure!(
                    !new.contains_key(name),
                    "{} is a link, which leads out of the folder",
                    link.display()
                );
                continue;
            }
            let path = self.path.join(name);
            let Ok(found) = path.symlink_metadata() else { continue };
            ensure!(!found.is_dir(), "{} is a folder", name.display());
            let hash = hash_file(&path).ok();
            if hash.is_some() && hash.as_ref() == new.get(name) {
                continue;
            }
            match earlier.get(name) {
                Some(own) if found.is_file() && hash.as_ref() == Some(own) => {}
                Some(_) => {
                    users.push(format!("{} has changed since it was written", name.display()))
                }
                None => users.push(format!("{} is not on record as Tenon's", name.display())),
            }
            removed.push(name.clone());
        }
        if users.is_empty() || self.force {
            return Ok(removed);
        }
        if users.len() > NAMED_FILES {
            let more = users.split_off(NAMED_FILES).len();
            users.push(format!("and {more} more"));
        }
        let list = users.join("\n  ");
        bail!("these files would be lost; move them away, or give --force:\n  {list}")
    }

    /// Moves the files that must go into `old`, and those in `new` into their places.
    fn commit(&self, new: &Path, old: &Path) -> Result<()> {
        let hash = |name: PathBuf| Ok((name.clone(), hash_file(&new.join(name))?));
        let hashes = files_in(new)?.into_iter().map(hash).collect::<Result<Hashes>>()?;
        let removed = self.files_to_remove(&self.earlier()?, &hashes)?;
        for name in &removed {
            refuse_input(&self.path.join(name), self.inputs)?;
            if let (Ok(file), Ok(was)) =
                (File::open(new.join(name)), self.path.join(name).metadata())
            {
                inherit_access(&file, &was)?;
            }
        }
        let mut moves = Moves::default();
        removed.iter().try_for_each(|name| moves.rename(&self.path.join(name), &old.join(name)))?;
        for name in hashes.keys().filter(|name| !self.path.join(name).exists()) {
            moves.rename(&new.join(name), &self.path.join(name))?;
        }
        // The record is last. Should a kill come before it, each file is either on the old record or
        // the same as the new one, so the command can be run again.
        let record = self.record_name();
        fs::write(new.join(&record), serde_json::to_vec(&Record { version: VERSION, hashes })?)?;
        fs::rename(new.join(&record), self.path.join(&record))?;
        moves.keep();

        for folder in removed.iter().flat_map(|name| name.ancestors().skip(1)) {
            // This fails for a folder that still holds anything.
            fs::remove_dir(self.path.join(folder)).ok();
        }
        Ok(())
    }
}

/// Renames that are undone unless they are kept.
#[derive(Default)]
struct Moves(Vec<(PathBuf, PathBuf)>);

impl Moves {
    fn rename(&mut self, from: &Path, to: &Path) -> Result<(), FileError> {
        in_file(to, || {
            fs::create_dir_all(to.with_file_name(""))?;
            Ok(fs::rename(from, to)?)
        })?;
        self.0.push((from.into(), to.into()));
        Ok(())
    }

    fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for Moves {
    fn drop(&mut self) {
        for (from, to) in self.0.iter().rev() {
            if let Err(error) = fs::rename(to, from) {
                tracing::warn!("cannot put {} back: {error}", from.display());
            }
        }
    }
}

/// The BLAKE3 hash of a file's contents, in hexadecimal.
pub fn hash_file(path: &Path) -> Result<String, FileError> {
    in_file(path, || {
        Ok(blake3::Hasher::new().update_reader(open_regular(path)?)?.finalize().to_string())
    })
}

/// The files in a folder at any depth, relative to it.
pub fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(inner) = pending.pop() {
        for entry in fs::read_dir(folder.join(&inner))? {
            let entry = entry?;
            let list = if entry.file_type()?.is_dir() { &mut pending } else { &mut files };
            list.push(inner.join(entry.file_name()));
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(folder: &Path, files: &[(&str, &str)]) -> Result<(), FileError> {
        OwnedFolder { path: folder, writer: "test", force: false, inputs: &[] }.replace(|new| {
            for (name, text) in files {
                fs::create_dir_all(new.join(name).with_file_name(""))?;
                fs::write(new.join(name), text)?;
            }
            Ok(())
        })
    }

    fn contents(folder: &Path) -> Hashes {
        let read = |name: PathBuf| (name.clone(), fs::read_to_string(folder.join(name)).unwrap());
        files_in(folder).unwrap().into_iter().map(read).collect()
    }

    #[test]
    fn a_failure_among_the_moves_puts_everything_back() {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), &[("a", "1"), ("stale/b", "1")]).unwrap();
        fs::write(folder.path().join("z"), "a file where a folder is needed").unwrap();
        let before = contents(folder.path());
        let error = write(folder.path(), &[("a", "2"), ("c", "2"), ("z/d", "2")]).unwrap_err();
        assert!(error.reason.contains("z/d"), "{error}");
        assert_eq!(contents(folder.path()), before);

        write(folder.path(), &[("a", "2")]).unwrap();
        assert!(!folder.path().join("stale").exists() && folder.path().join("z").exists());
    }

    #[test]
    fn a_record_cannot_reach_outside_its_folder() {
        let parent = tempfile::tempdir().unwrap();
        let (folder, outside) = (parent.path().join("inner"), parent.path().join("outside"));
        write(&folder, &[]).unwrap();
        fs::write(&outside, "").unwrap();
        let record =
            format!(r#"{{"hashes": {{"../outside": "{}"}}}}"#, hash_file(&outside).unwrap());
        fs::write(folder.join(".tenon-test.json"), record).unwrap();
        write(&folder, &[("a", "")]).unwrap();
        assert!(outside.exists());
    }
}
