//! A plugin as a Python wheel, whose entry point lets Tenon's package and command find it.

use std::env::consts::ARCH;
use std::ffi::CStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use tenon_formats::disk::{in_file, write_atomically};
use tenon_plugin_api::ensure;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::pack::options_for;
use crate::{Plugin, Result};

impl Plugin {
    /// Writes a wheel of what a pack would hold into a folder, and gives its path.
    pub fn pack_wheel(&self, folder: &Path) -> Result<PathBuf> {
        let (contents, identity) = (self.contents()?, &self.manifest()?.plugin);
        let (name, semver::Version { major, minor, patch, pre, .. }) =
            (self.name(), &identity.version);
        let words = Vec::from_iter(name.split(['-', '_']).filter(|word| !word.is_empty()));
        let package = format!("tenon_plugin_{}", words.join("_"));
        let version = format!("{major}.{minor}.{patch}{}", pre.replace(['.', '-'], ""));
        let tag = format!("py3-none-manylinux_{}_{ARCH}", libc_version().replace('.', "_"));
        let (path, info) = (
            folder.join(format!("{package}-{version}-{tag}.whl")),
            format!("{package}-{version}.dist-info"),
        );
        in_file(&path, || {
            let stage = pre.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            let is_known =
                pre.is_empty() || ["a", "alpha", "b", "beta", "rc", "dev"].contains(&stage);
            ensure!(
                is_known,
                "a wheel's version may end in -alpha.N, -beta.N, -rc.N or -dev.N, not -{pre}"
            );
            Ok(fs::create_dir_all(folder)?)
        })?;
        let summary = identity.description.replace(char::is_control, " ");
        let texts = [
            (format!("{package}/__init__.py"), String::new()),
            (
                format!("{info}/METADATA"),
                format!(
                    "Metadata-Version: 2.1\nName: {package}\nVersion: {version}\nSummary: {summary}\n"
                ),
            ),
            (
                format!("{info}/WHEEL"),
                format!(
                    "Wheel-Version: 1.0\nGenerator: tenon\nRoot-Is-Purelib: false\nTag: {tag}\n"
                ),
            ),
            (format!("{info}/entry_points.txt"), format!("[tenon.plugins]\n{name} = {package}\n")),
        ];
        write_atomically(&path, |file| {
            let (mut archive, mut record) = (ZipWriter::new(file), String::new());
            let mut add = |name: String, bytes: &[u8], options| -> tenon_plugin_api::Result<()> {
                let digest = URL_SAFE_NO_PAD.encode(Sha256::digest(bytes));
                record +=
                    &format!("\"{}\",sha256={digest},{}\n", name.replace('"', "\"\""), bytes.len());
                archive.start_file(name, options)?;
                Ok(archive.write_all(bytes)?)
            };
            for (name, source) in &contents {
                add(format!("{package}/{name}"), &fs::read(source)?, options_for(source)?)?;
            }
            for (name, text) in texts {
                add(name, text.as_bytes(), SimpleFileOptions::default())?;
            }
            archive.start_file(format!("{info}/RECORD"), SimpleFileOptions::default())?;
            writeln!(archive, "{record}{info}/RECORD,,")?;
            archive.finish()?;
            Ok(())
        })?;
        Ok(path)
    }
}

/// A library runs wherever the C library is as new as the one that it was linked against.
#[allow(unsafe_code)]
fn libc_version() -> String {
    // SAFETY: it returns a static text.
    unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy().into()
}
