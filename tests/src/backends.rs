//! Sessions' options for the backends that compute on the processor.

use std::sync::Arc;

use tenon_manager::{Backend, Home, Need, Registry, Services};
use tenon_partition::Policy;
use tenon_runtime::SessionOptions;

use crate::{bundled_registry, processor_has};

/// One way through the kernels of `cpu`.
pub struct CpuPath {
    /// The value of the option `isa`.
    pub isa: &'static str,
    vnni: bool,
    threads: usize,
    /// What `/proc/cpuinfo` lists on a processor that has the instruction set.
    pub flags: &'static [&'static str],
    /// The same for its VNNI. Where that is missing, the path runs without.
    pub vnni_flags: &'static [&'static str],
}

/// Every way through them. Many threads make the kernels cut their work in other ways.
#[cfg(target_arch = "x86_64")]
pub const CPU_PATHS: &[CpuPath] = {
    const AVX512: &[&str] = &["avx512f", "avx512bw", "avx512dq", "avx512vl"];
    const AVX2: &[&str] = &["avx2", "fma"];
    &[
        CpuPath {
            isa: "avx512",
            vnni: true,
            threads: 2,
            flags: AVX512,
            vnni_flags: &["avx512_vnni"],
        },
        CpuPath { isa: "avx512", vnni: false, threads: 3, flags: AVX512, vnni_flags: &[] },
        CpuPath { isa: "avx2", vnni: true, threads: 1, flags: AVX2, vnni_flags: &["avx_vnni"] },
        CpuPath { isa: "avx2", vnni: false, threads: 2, flags: AVX2, vnni_flags: &[] },
        CpuPath { isa: "portable", vnni: false, threads: 13, flags: &[], vnni_flags: &[] },
    ]
};
/// Every way through them. Under emulation `/proc/cpuinfo` is the host's, so no flag is looked up.
#[cfg(target_arch = "aarch64")]
pub const CPU_PATHS: &[CpuPath] = &[
    CpuPath { isa: "neon", vnni: true, threads: 2, flags: &[], vnni_flags: &[] },
    CpuPath { isa: "neon", vnni: false, threads: 5, flags: &[], vnni_flags: &[] },
];

impl CpuPath {
    /// The options that choose it.
    pub fn options(&self) -> [String; 2] {
        [format!("cpu.isa={}", self.isa), format!("cpu.vnni={}", self.vnni)]
    }

    /// Loads `cpu` with those options.
    pub fn load(&self) -> tenon_manager::Result<Vec<Backend>> {
        let services = Services::new(self.threads);
        Registry::search(&[], &Home::from_env()?).backends(
            Some(&["cpu".into()]),
            &self.options(),
            &services,
            Need::Run,
        )
    }
}

/// Options that put every node on `cpu`: one set for each path whose flags the processor has.
pub fn cpu_paths() -> impl Iterator<Item = (String, SessionOptions)> {
    CPU_PATHS.iter().filter(|path| processor_has(path.flags)).map(|path| {
        let policy = Policy { backends: path.load().unwrap(), strict: true, ..Policy::default() };
        (path.options().join(" "), SessionOptions { policy, ..SessionOptions::default() })
    })
}

/// A session's options under which `dnnl` must take every node.
pub fn strictly_dnnl() -> SessionOptions {
    let mut options = dnnl(&[], &Services::new(2));
    options.policy.strict = true;
    options
}

/// A session's options for `dnnl`, with `reference` behind it.
pub fn dnnl(options: &[&str], services: &Arc<Services>) -> SessionOptions {
    let options: Vec<_> = options.iter().map(|option| format!("dnnl.{option}")).collect();
    let backends =
        bundled_registry().backends(Some(&["dnnl".into()]), &options, services, Need::Run);
    let policy = Policy { backends: backends.unwrap(), ..Policy::default() };
    SessionOptions { policy, ..SessionOptions::default() }
}
