//! Compiles `bridge.cpp` against the installed headers, once, and keeps it in the cache.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use tenon_plugin_api::sdk::{Host, Level};
use tenon_plugin_api::{Result, ensure, error};

use super::bridge::Bridge;
use super::driver;
use crate::installation::Installation;
use crate::templates::CLASSES;

const SOURCE: (&str, &str) = ("bridge.cpp", include_str!("bridge.cpp"));

/// A hash of the C++ that builds and runs engines.
pub fn source_hash() -> blake3::Hash {
    blake3::hash(format!("{:?}", (SOURCE, CLASSES)).as_bytes())
}

/// The bridge over `libraries`, for the GPU with this index.
pub fn load_bridge(
    installation: &Installation,
    libraries: [&Path; 2],
    device: i32,
    host: &Host,
) -> Result<Bridge> {
    // A library that cannot be loaded says why better than the linker would.
    libraries.iter().try_for_each(|library| driver::open(library).map(drop))?;
    let header = installation.tensorrt.include().join("NvInferVersion.h");
    let version = fs::read(&header).map_err(|why| error!("{}: {why}", header.display()))?;
    let resolved = [libraries[0].canonicalize()?, libraries[1].canonicalize()?];
    let key =
        blake3::hash(format!("{:?}", (source_hash(), libraries, resolved, version)).as_bytes());

    let path = installation.cache.join(format!("bridge-{}.so", &key.to_hex()[..32]));
    let open = || Bridge::new(driver::open(&path)?, device);
    open().or_else(|_| {
        host.log(Level::INFO, "compiling the bridge to TensorRT");
        compile(installation, libraries, &path).map_err(|why| why.context(path.display()))?;
        open()
    })
}

fn compile(installation: &Installation, libraries: [&Path; 2], path: &Path) -> Result<()> {
    fs::create_dir_all(&installation.cache)?;
    let work = tempfile::tempdir_in(&installation.cache)?;
    for (name, text) in CLASSES.into_iter().chain([SOURCE]) {
        fs::write(work.path().join(name), text)?;
    }
    let compiler = env::var_os("CXX").unwrap_or("c++".into());
    let mut command = Command::new(&compiler);
    command.current_dir(&work).stdin(Stdio::null());
    command.args([
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        SOURCE.0,
        "-obridge.so",
    ]);
    let includes = [installation.tensorrt.include(), installation.cuda.include()];
    // Naming the compiler's own folder would put it before that of the C++ library.
    for include in includes.iter().filter(|&include| include != Path::new("/usr/include")) {
        command.arg("-isystem").arg(include);
    }
    for library in libraries {
        command.arg(library).args(["-Xlinker", "-rpath", "-Xlinker"]).args(library.parent());
    }
    let compiler = compiler.display();
    let output = command.output().map_err(|why| {
        error!("cannot run the C++ compiler `{compiler}` (CXX names another): {why}")
    })?;
    let log = String::from_utf8_lossy(&output.stderr);
    let log: Vec<_> = log.lines().take(20).collect();
    ensure!(
        output.status.success(),
        "`{compiler}` failed ({}):\n{}",
        output.status,
        log.join("\n")
    );
    Ok(fs::rename(work.path().join("bridge.so"), path)?)
}
