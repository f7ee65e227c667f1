//! What the kernel says that this processor can do, which is apart from what Tenon detects.

use std::fs;
use std::sync::LazyLock;

/// Whether `/proc/cpuinfo` lists all of these flags.
pub fn processor_has(flags: &[&str]) -> bool {
    static INFO: LazyLock<String> = LazyLock::new(|| fs::read_to_string("/proc/cpuinfo").unwrap());
    flags.iter().all(|flag| INFO.split_whitespace().any(|word| word == *flag))
}
