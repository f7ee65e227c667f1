//! Where the `tenon` program is: plugins lie beside it, and isolated ones run in it.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Names the `tenon` program, for a process such as Python that is another. The first call counts.
pub fn set_program(path: PathBuf) {
    PROGRAM.get_or_init(|| path);
}

/// The folder that holds the program that was named, or else the running one.
pub(crate) fn exe_dir() -> Option<PathBuf> {
    let program = PROGRAM.get().cloned().or_else(|| env::current_exe().ok())?;
    Some(program.parent()?.into())
}

/// The program that was named, or else `TENON_PROGRAM`, or a `tenon` beside this one or on the path.
pub(crate) fn program() -> PathBuf {
    // Cargo keeps test programs in `deps`, one folder below the programs that they test.
    let beside = || {
        let dir = exe_dir()?;
        let dir = if dir.ends_with("deps") { dir.parent()? } else { &dir };
        Some(dir.join("tenon")).filter(|path| path.is_file())
    };
    let named = || env::var_os("TENON_PROGRAM").map(PathBuf::from);
    PROGRAM.get().cloned().or_else(named).or_else(beside).unwrap_or("tenon".into())
}
