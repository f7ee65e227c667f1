//! The size of the processor's cache, as Linux reports it.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// The bytes that a core's second-level cache holds. Kernels block their work for it.
pub fn second_level() -> usize {
    // Some virtual machines report nothing, and some report a cache that many cores share.
    static BYTES: LazyLock<usize> =
        LazyLock::new(|| reported().unwrap_or(512 << 10).clamp(256 << 10, 2 << 20));
    *BYTES
}

fn reported() -> Option<usize> {
    let size = |folder: &Path| {
        let read = |name: &str| fs::read_to_string(folder.join(name)).ok();
        (read("level")?.trim() == "2").then_some(())?;
        Some(read("size")?.trim().strip_suffix('K')?.parse::<usize>().ok()? << 10)
    };
    let folders = fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?;
    folders.flatten().find_map(|entry| size(&entry.path()))
}
