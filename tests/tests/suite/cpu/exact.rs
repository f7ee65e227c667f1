//! Sums of 8-bit products are exact, whichever instructions and transforms make them.

use tenon::Tensor;
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{cpu_paths, model};

/// How a tensor's bytes are chosen from their index.
type Pattern = fn(usize) -> u8;

const SCATTERED: Pattern = |at| (at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
/// As i8, no two neighbours among these add up to more than 128.
const SMALL: Pattern = |at| (SCATTERED(at) % 129).wrapping_sub(64);
const BARELY_TOO_LARGE: Pattern = |at| 64 + (at % 2) as u8;

/// Runs `call` on `x`, `w` and their zero points, and gives the kernels that each path used.
#[track_caller]
fn check(
    call: &str,
    (x_shape, x, x_zero): (&[usize], Pattern, u8),
    (w_type, w_shape, w, w_zero): (&str, &[usize], Pattern, u8),
) -> Vec<String> {
    let bytes = |shape: &[usize], pattern| Vec::from_iter((0..shape.iter().product()).map(pattern));
    let as_stored = |byte: u8| if w_type == "i8" { i32::from(byte as i8) } else { byte.into() };
    let weights = Vec::from_iter(bytes(w_shape, w).into_iter().map(as_stored));
    let graph = model(
        &format!("x: u8{x_shape:?}"),
        &format!(
            "w: {w_type}{w_shape:?} = {weights:?}; a: u8[] = {x_zero}; b: {w_type}[] = {w_zero}
             y = {call}; return y"
        ),
    );
    let inputs = [("x", Tensor::new(x_shape, &bytes(x_shape, x)).unwrap())];
    let session = |options| Session::new(graph.clone(), options).unwrap();
    let sums = |session: &Session| session.run(&inputs).unwrap()[0].1.to_vec::<i32>().unwrap();
    let (expected, mut kernels) = (sums(&session(SessionOptions::default())), Vec::new());
    for (path, options) in cpu_paths() {
        let session = session(options);
        assert!(sums(&session) == expected, "{path}: {x_shape:?} by {w_type}{w_shape:?}");
        kernels.extend(session.profile(&inputs).unwrap().into_iter().map(|it| it.kernel));
    }
    kernels
}

#[test]
fn products_never_saturate() {
    for [rows, depth, columns] in [[1, 70, 40], [3, 64, 17], [29, 9001, 70]] {
        for x in [SCATTERED, |_| 255] {
            for w in [SCATTERED, SMALL, BARELY_TOO_LARGE, |_| 0x80] {
                let weights = ("i8", &[depth, columns][..], w, 0);
                check("MatMulInteger(x, w, a, b)", (&[rows, depth], x, 7), weights);
            }
        }
    }
}

/// Rows whose bytes are nearly all close to the zero point are multiplied as seven bits.
#[test]
fn rare_bytes_far_from_the_zero_point() {
    let low: Pattern = |at| if at % 397 < 2 { 255 - (at % 128) as u8 } else { SCATTERED(at) / 2 };
    let middle: Pattern = |at| if at % 397 < 3 { SCATTERED(at) } else { 70 + SCATTERED(at) / 2 };
    let high: Pattern = |at| if at % 397 < 2 { (at % 128) as u8 } else { SCATTERED(at) | 128 };
    for (x, zero_point) in [(low, 0), (low, 60), (middle, 134), (high, 255), (|_| 127, 0)] {
        for [rows, depth, columns] in [[40, 2300, 70], [31, 52, 200]] {
            for (w_type, w, w_zero) in
                [("i8", SCATTERED, 0), ("i8", |_| 0x80, 0), ("u8", SCATTERED, 9)]
            {
                let weights = (w_type, &[depth, columns][..], w, w_zero);
                check("MatMulInteger(x, w, a, b)", (&[rows, depth], x, zero_point), weights);
            }
        }
    }
}

#[test]
fn strided_and_grouped_windows() {
    for (group, stride, taps) in [(1, 3, 1), (5, 1, 3), (1, 2, 3)] {
        let call = format!("ConvInteger(x, w, a, b, group={group}, strides=[{stride},{stride}])");
        let weights = ("u8", &[35, 20 / group, taps, taps][..], SCATTERED, 99);
        check(&call, (&[2, 20, 13, 11], SCATTERED, 200), weights);
    }
}

/// The extremes bring the transforms' sums to their limits.
#[test]
fn winograd_for_any_bytes() {
    let stripes: Pattern = |at| if at / 2 % 2 == 0 { 255 } else { 0 };
    for (channels, columns) in [(36, 21), (256, 16), (340, 17)] {
        for (x, x_zero, (w_type, w, w_zero)) in [
            (SCATTERED, 131, ("i8", SCATTERED, 0)),
            (SCATTERED, 3, ("u8", SCATTERED, 77)),
            (stripes, 0, ("i8", |_| 0x80, 0)),
            (|_| 0, 255, ("i8", |_| 0x80, 0)),
            (|_| 0, 255, ("u8", |_| 255, 0)),
        ] {
            let kernels = check(
                "ConvInteger(x, w, a, b, pads=[1,1,1,1])",
                (&[1, channels, 11, 10], x, x_zero),
                (w_type, &[columns, channels, 3, 3], w, w_zero),
            );
            assert!(
                kernels.iter().any(|kernel| kernel.starts_with("int8 winograd")),
                "{kernels:?}"
            );
        }
    }
}
