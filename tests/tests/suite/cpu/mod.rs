//! The built-in backend against `reference`, on every instruction set that this processor has.

mod convolution;
mod linear;
mod pointwise;
mod quantized;
mod winograd;

use std::collections::BTreeSet;
use std::io::{self, Write};

use tenon::SessionOptions;
use tenon::partition::Policy;
use tenon::plugins::{self, Backend, Need, Services};
use tenon_tests::{bundled_registry, processor_has};

use crate::dnnl_case::Case;

/// One way through the kernels.
struct Path {
    isa: &'static str,
    vnni: bool,
    threads: usize,
    /// What `/proc/cpuinfo` lists on a processor that has the instruction set.
    flags: &'static [&'static str],
    /// The same for its VNNI. Where that is missing, the path runs without.
    vnni_flags: &'static [&'static str],
}

const AVX512: &[&str] = &["avx512f", "avx512bw", "avx512dq", "avx512vl"];
const AVX2: &[&str] = &["avx2", "fma"];
const PATHS: [Path; 5] = [
    Path { isa: "avx512", vnni: true, threads: 2, flags: AVX512, vnni_flags: &["avx512_vnni"] },
    Path { isa: "avx512", vnni: false, threads: 3, flags: AVX512, vnni_flags: &[] },
    Path { isa: "avx2", vnni: true, threads: 1, flags: AVX2, vnni_flags: &["avx_vnni"] },
    Path { isa: "avx2", vnni: false, threads: 2, flags: AVX2, vnni_flags: &[] },
    Path { isa: "portable", vnni: false, threads: 5, flags: &[], vnni_flags: &[] },
];

impl Path {
    fn options(&self) -> [String; 2] {
        [format!("cpu.isa={}", self.isa), format!("cpu.vnni={}", self.vnni)]
    }

    fn load(&self) -> plugins::Result<Vec<Backend>> {
        let services = Services::new(self.threads);
        bundled_registry().backends(Some(&["cpu".into()]), &self.options(), &services, Need::Run)
    }
}

/// Options that put every node on `cpu`: one set for each path whose flags the processor has.
pub fn paths() -> impl Iterator<Item = (String, SessionOptions)> {
    PATHS.iter().filter(|path| processor_has(path.flags)).map(|path| {
        let policy = Policy { backends: path.load().unwrap(), strict: true, ..Policy::default() };
        (path.options().join(" "), SessionOptions { policy, ..SessionOptions::default() })
    })
}

/// The kernels that a case runs, without their sizes and without copies.
fn kernels(case: &Case, options: SessionOptions) -> Vec<String> {
    let timings = case.session(options).profile(&case.inputs).unwrap();
    let name = |kernel: &str| {
        let words =
            kernel.split(' ').filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()));
        words.collect::<Vec<_>>().join(" ")
    };
    timings.iter().map(|timing| name(&timing.kernel)).filter(|name| name != "copy").collect()
}

/// Checks that every path takes the whole case and is right.
#[track_caller]
fn check(case: &Case) {
    let run = |(_, options)| case.session(options).run(&case.inputs).unwrap();
    case.assert_all_right(&paths().map(run).collect::<Vec<_>>());
}

/// Checks a case, and that every path runs exactly these kernels.
#[track_caller]
fn check_kernels(case: &Case, expected: &[&str]) {
    check(case);
    let seen: BTreeSet<_> = paths().map(|(_, options)| kernels(case, options)).collect();
    assert_eq!(Vec::from_iter(seen), [expected]);
}

const NOT_FINITE: [f32; 7] = [f32::NAN, 0.5, f32::INFINITY, -0.0, 1.0, f32::NEG_INFINITY, 0.0];

#[test]
fn an_instruction_set_is_refused_exactly_if_the_processor_lacks_it() {
    for path in &PATHS {
        let (name, refusal) =
            (path.options().join(" "), path.load().err().map(|it| it.to_string()));
        assert_eq!(refusal.is_none(), processor_has(path.flags), "{name}: {refusal:?}");
        if let Some(refusal) = refusal {
            assert!(refusal.contains(&format!("this processor has no {}", path.isa)), "{refusal}");
        }
        if !(processor_has(path.flags) && processor_has(path.vnni_flags)) {
            // Unlike `eprintln!`, this is shown for a test that passes.
            writeln!(io::stderr(), "note: this processor cannot test {name}").unwrap();
        }
    }
}

#[test]
fn it_is_the_first_default_backend() {
    let backends = bundled_registry().backends(None, &[], &Services::new(1), Need::Run).unwrap();
    assert_eq!(backends[0].name(), "cpu");
}
