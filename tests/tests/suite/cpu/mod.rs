//! The built-in backend against `reference`, on every instruction set that this processor has.

mod convolution;
mod linear;
mod pointwise;
mod quantized;

use std::collections::BTreeSet;

use tenon::SessionOptions;
use tenon::partition::Policy;
use tenon::plugins::{Need, Services};
use tenon_tests::bundled_registry;

use crate::dnnl_case::Case;

/// Options that put every node on `cpu`: one set for each of its paths that can run here.
fn paths() -> impl Iterator<Item = (String, SessionOptions)> {
    let registry = bundled_registry();
    let all = [
        ("avx512", true, 2),
        ("avx512", false, 3),
        ("avx2", true, 1),
        ("avx2", false, 2),
        ("portable", false, 5),
    ];
    all.into_iter().filter_map(move |(isa, vnni, threads)| {
        let options = [format!("cpu.isa={isa}"), format!("cpu.vnni={vnni}")];
        let services = Services::new(threads);
        let backends =
            match registry.backends(Some(&["cpu".into()]), &options, &services, Need::Run) {
                Err(error) if error.to_string().contains("this processor has no avx") => {
                    return None;
                }
                loaded => loaded.unwrap(),
            };
        let policy = Policy { backends, strict: true, ..Policy::default() };
        Some((options.join(" "), SessionOptions { policy, ..SessionOptions::default() }))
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
fn it_is_the_first_default_backend() {
    let backends = bundled_registry().backends(None, &[], &Services::new(1), Need::Run).unwrap();
    assert_eq!(backends[0].name(), "cpu");
}
