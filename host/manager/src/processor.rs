//! Tells one processor from another.

use std::sync::LazyLock;

/// A name for this processor's model and instruction sets. Measurements and packed weights hold
/// only under the same name.
pub fn processor() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let facts = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let keys = ["model", "flags", "CPU implementer", "CPU part", "Features"];
        let first = facts.lines().take_while(|line| !line.is_empty());
        let lasting: String =
            first.filter(|line| keys.iter().any(|key| line.starts_with(key))).collect();
        format!("{}-{}", std::env::consts::ARCH, &blake3::hash(lasting.as_bytes()).to_hex()[..16])
    });
    &NAME
}
