//! Finds the rest of Tenon from inside another program.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tenon_plugin_api::{Result, ensure};

/// Has the `tenon` program and the bundled plugins looked for beside this library, and keeps the
/// library loaded for good: plugins are never unloaded, and they call into it.
pub fn settle() -> Result<()> {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills in the structure if it succeeds, and the name is that of a loaded library.
    let file = unsafe {
        let is_found = libc::dladdr(crate::NAME.as_ptr().cast(), found.as_mut_ptr()) != 0;
        ensure!(is_found, "the provider cannot find its own library");
        let file = found.assume_init().dli_fname;
        libc::dlopen(file, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        CStr::from_ptr(file)
    };
    let library = Path::new(OsStr::from_bytes(file.to_bytes())).canonicalize()?;
    tenon_manager::set_program(library.with_file_name("tenon"));
    Ok(())
}

/// Names the folders of the plugins that pip has installed, which only Python can find. They are
/// joined as in `PATH`, and only the first call counts.
///
/// # Safety
/// `folders` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_set_environment_folders(folders: *const c_char) {
    // SAFETY: the caller answers for it.
    let folders = OsStr::from_bytes(unsafe { CStr::from_ptr(folders) }.to_bytes());
    let folders = std::env::split_paths(folders).filter(|it| it.is_absolute());
    tenon_manager::set_environment_folders(folders.collect());
}
