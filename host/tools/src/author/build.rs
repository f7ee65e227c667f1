//! Builds a project's library, and puts it beside the manifest.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tenon_formats::{FileError, in_file, write_atomically};
use tenon_manager::{Home, Manifest, Plugin, is_library, library_file};
use tenon_plugin_api::{Result, ensure, error};

use super::scaffold::headers;

/// Builds the plugin in a folder, and gives the path of its library. With a `Cargo.toml`, Cargo
/// builds it. Otherwise the C and C++ files in `src` are compiled, against headers in `include`
/// that are first generated again, and are linked with the libraries that the manifest lists.
pub fn build_plugin(folder: &Path) -> Result<PathBuf, FileError> {
    in_file(folder, || {
        let plugin = Plugin::at(&folder.join(Manifest::FILE), &Home::from_env()?);
        let manifest = plugin.manifest()?;
        let name = manifest.plugin.library.as_ref();
        let file = library_file(name.ok_or_else(|| error!("its manifest has no `library`"))?);
        let built = match folder.join("Cargo.toml").is_file() {
            true => with_cargo(folder, &file)?,
            false => with_compiler(folder, manifest, &file)?,
        };
        // A process that has the old library loaded keeps it.
        let library = folder.join(file);
        write_atomically(&library, |file| Ok(io::copy(&mut File::open(built)?, file).map(drop)?))?;
        Ok(library)
    })
}

fn with_cargo(folder: &Path, file: &str) -> Result<PathBuf> {
    let arguments = ["build", "--release", "--message-format=json-render-diagnostics"];
    let messages = run(tool("CARGO", "cargo").args(arguments).current_dir(folder))?;
    let messages = serde_json::Deserializer::from_slice(&messages).into_iter::<Value>().flatten();
    let lists = messages.filter_map(|message| message["filenames"].as_array().cloned());
    let mut paths = lists.flatten().filter_map(|path| path.as_str().map(PathBuf::from));
    let unbuilt = || error!("Cargo built no {file}: `library` must be the name of a cdylib");
    paths.find(|path| path.ends_with(file)).ok_or_else(unbuilt)
}

fn with_compiler(folder: &Path, manifest: &Manifest, file: &str) -> Result<PathBuf> {
    let folder = std::path::absolute(folder)?;
    let [source, include, target] = ["src", "include", "target"].map(|name| folder.join(name));
    let entries = fs::read_dir(&source).map_err(|why| error!("no Cargo.toml, and `src`: {why}"))?;
    let paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    [&include, &target].into_iter().try_for_each(fs::create_dir_all)?;
    for (name, text) in headers(manifest) {
        write_atomically(&include.join(name), |file| Ok(file.write_all(text.as_bytes())?))?;
    }
    let (mut objects, mut linker) = (Vec::new(), tool("CC", "cc"));
    for path in paths {
        let (mut compiler, flags) = match path.extension().and_then(|suffix| suffix.to_str()) {
            Some("c") => (tool("CC", "cc"), "CFLAGS"),
            Some("cc" | "cpp" | "cxx") => {
                linker = tool("CXX", "c++");
                (tool("CXX", "c++"), "CXXFLAGS")
            }
            _ => continue,
        };
        let object = target.join(path.file_name().unwrap_or_default()).with_added_extension("o");
        compiler.args(["-O2", "-fPIC", "-Wall", "-fvisibility=hidden", "-I"]).arg(&include);
        run(compiler.args(words(flags)).arg("-c").arg(&path).arg("-o").arg(&object))?;
        objects.push(object);
    }
    ensure!(!objects.is_empty(), "it has no Cargo.toml, and no C or C++ file in `src`");
    let library = target.join(file);
    linker.arg("-shared").args(objects).arg("-o").arg(&library);
    for listed in manifest.plugin.files.iter().map(Path::new).filter(|path| is_library(path)) {
        ensure!(
            folder.join(listed).is_file(),
            "`plugin.files` lists {}: build that first",
            listed.display()
        );
        let (inner, name) = (listed.with_file_name(""), listed.file_name().unwrap_or_default());
        linker.arg("-L").arg(folder.join(&inner)).arg(format!("-l:{}", name.display()));
        linker.arg(format!("-Wl,-rpath,$ORIGIN/{}", inner.display()));
    }
    linker
        .args(words("LDFLAGS"))
        .args(manifest.build.libraries.iter().map(|name| format!("-l{name}")));
    run(linker.arg("-lm"))?;
    Ok(library)
}

/// The program that a variable names, or else the usual one.
fn tool(variable: &str, usual: &str) -> Command {
    Command::new(std::env::var_os(variable).unwrap_or(usual.into()))
}

fn words(variable: &str) -> Vec<String> {
    std::env::var(variable).unwrap_or_default().split_whitespace().map(String::from).collect()
}

/// What a program prints. Its diagnostics go straight to the user.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.map_err(|why| error!("cannot run `{program}`: {why}"))?;
    ensure!(output.status.success(), "`{program}` failed ({})", output.status);
    Ok(output.stdout)
}
