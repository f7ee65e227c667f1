//! The built-in backend against `reference`, on every instruction set that this processor has.
//! `scripts/test-arm` builds this folder as a program of its own.

mod blocks;
mod convolution;
mod decoding;
mod exact;
mod images;
mod linear;
mod pointwise;
mod quantized;
mod selection;
mod winograd;

use std::collections::BTreeSet;

use tenon_runtime::SessionOptions;
use tenon_tests::{CPU_PATHS, Case, cpu_paths, processor_has};

/// The kernels that a case runs, without their sizes and without copies. A loop that a product runs
/// for its own rows counts by itself, since that depends on the threads.
fn kernels(case: &Case, options: SessionOptions) -> Vec<String> {
    let timings = case.session(options).profile(&case.inputs).unwrap();
    let name = |kernel: &str| {
        let words =
            kernel.split(' ').filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()));
        words.collect::<Vec<_>>().join(" ")
    };
    let apart = |name: String| match name.strip_prefix("pointwise + ") {
        Some(product) => vec!["pointwise".into(), product.into()],
        None => vec![name],
    };
    timings
        .iter()
        .flat_map(|timing| apart(name(&timing.kernel)))
        .filter(|it| it != "copy")
        .collect()
}

/// Checks that every path takes the whole case and is right.
#[track_caller]
fn check(case: &Case) {
    let run = |(_, options)| case.session(options).run(&case.inputs).unwrap();
    case.assert_all_right(&cpu_paths().map(run).collect::<Vec<_>>());
}

/// Checks a case, and that every path runs exactly these kernels.
#[track_caller]
fn check_kernels(case: &Case, expected: &[&str]) {
    check(case);
    let seen: BTreeSet<_> = cpu_paths().map(|(_, options)| kernels(case, options)).collect();
    assert_eq!(Vec::from_iter(seen), [expected]);
}

/// Checks that on every path a sample alone gets the same bits as the first sample of a batch.
#[track_caller]
fn check_alone_and_in_batch(alone: &Case, batch: &Case) {
    for (path, options) in cpu_paths() {
        let [own, all] = [alone, batch]
            .map(|case| case.session(options.clone()).run(&case.inputs).unwrap().remove(0).1);
        assert!(all.bytes().starts_with(own.bytes()), "{path}: {:?}", alone.inputs);
    }
}

const NOT_FINITE: [f32; 7] = [f32::NAN, 0.5, f32::INFINITY, -0.0, 1.0, f32::NEG_INFINITY, 0.0];

#[test]
fn an_instruction_set_is_refused_exactly_if_the_processor_lacks_it() {
    for path in CPU_PATHS {
        let (name, refusal) =
            (path.options().join(" "), path.load().err().map(|it| it.to_string()));
        assert_eq!(refusal.is_none(), processor_has(path.flags), "{name}: {refusal:?}");
        if let Some(refusal) = refusal {
            assert!(refusal.contains(&format!("this processor has no {}", path.isa)), "{refusal}");
        }
        if !(processor_has(path.flags) && processor_has(path.vnni_flags)) {
            tenon_tests::note(&format!("this processor cannot test {name}"));
        }
    }
}
