//! Convolutions and pools.

use super::{Case, NOT_FINITE, check, check_kernels};

#[test]
fn seeded_convolutions_of_every_form() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..120 {
        let rank = [1, 2, 2, 3][round % 4];
        let mut list = |range: std::ops::Range<usize>, count| -> Vec<_> {
            (0..count).map(|_| random.usize(range.clone())).collect()
        };
        let (taps, strides, dilations) = (list(1..4, rank), list(1..4, rank), list(1..3, rank));
        let (pads, sizes) = (list(0..3, 2 * rank), list(5..[40, 12, 7][rank - 1], rank));
        let (group, inside, columns) = match round % 3 {
            0 => (1, random.usize(1..9), random.usize(1..80)),
            1 => (random.usize(2..4), random.usize(1..6), random.usize(1..20)),
            _ => (random.usize(2..70), 1, 1),
        };
        let (op, filters) = match round % 5 {
            0 => ("ConvTranspose", [group * inside, columns]),
            _ => ("Conv", [group * columns, inside]),
        };
        let x = [vec![random.usize(1..3), group * inside], sizes].concat();
        let (w, weights) = (["W", "w"][round % 7 / 6], [&filters[..], &taps].concat());
        check(&Case::new(
            &format!("x{x:?} {w}{weights:?} B[{}]", group * columns),
            &format!(
                "y = {op}(x, {w}, B, group={group}, strides={strides:?}, dilations={dilations:?}, \
                 pads={pads:?}); return y"
            ),
        ));
    }
}

#[test]
fn winograd_takes_odd_images_with_a_residual() {
    for (x, channels, columns, pad) in [
        ("1,16,8,8", 16, 16, 1),
        ("1,83,7,7", 83, 70, 1),
        ("1,20,4,12", 20, 33, 1),
        ("2,19,13,10", 19, 70, 1),
        ("1,70,11,29", 70, 17, 0),
        ("1,17,27,26", 17, 20, 2),
    ] {
        let tensors =
            format!("x[{x}] W[{columns},{channels},3,3] V[{columns},{columns},3,3] B[{columns}]");
        let body = format!(
            "a = Conv(x, W, B, pads={:?}); b = Conv(a, V, pads=[1,1,1,1])
             c = Add(b, a); y = Relu(c); return y",
            [pad; 4]
        );
        check_kernels(&Case::new(&tensors, &body), &["winograd"; 2]);
    }
}

#[test]
fn winograd_keeps_nan_and_infinity_inside_their_windows() {
    let case =
        || Case::new("x[1,16,12,12] W[20,16,3,3]", "y = Conv(x, W, pads=[1,1,1,1]); return y");
    check_kernels(&case().starting_with(0, &NOT_FINITE), &["winograd"]);
    check_kernels(&case().starting_with(0, &[0., 0., f32::INFINITY]), &["winograd"]);
}

#[test]
fn an_inverted_residual_block_is_two_kernels() {
    for (size, wide, taps, stride) in [
        ("9,7", 96, 3, 1),
        ("15,14", 37, 3, 2),
        ("5,120", 20, 5, 1),
        ("31,9", 70, 5, 2),
        ("8,8", 200, 7, 1),
    ] {
        let tensors = format!(
            "x[2,6,{size}] E[{wide},6,1,1] B[{wide}] D[{wide},1,{taps},{taps}] P[6,{wide},1,1]"
        );
        let body = format!(
            "a = Conv(x, E, B); b = HardSwish(a)
             c = Conv(b, D, B, group={wide}, pads={:?}, strides=[{stride},{stride}])
             d = Relu(c); y = Conv(d, P); return y",
            [taps / 2; 4]
        );
        let case = Case::new(&tensors, &body);
        check_kernels(&case, &["product + depthwise", "product"]);
        check(&case.starting_with(0, &NOT_FINITE));
    }
}

#[test]
fn squeeze_and_excitation() {
    for size in ["3,5", "23,19"] {
        let tensors = format!("x[2,5,{size}] E[70,5,1,1] D[70,1,3,3] S[70,70,1,1] P[9,70,1,1]");
        let body =
            "a = Conv(x, E); b = Conv(a, D, group=70, pads=[1,1,1,1]); m = GlobalAveragePool(b)
                    s = Conv(m, S); g = Sigmoid(s); c = Mul(b, g); y = Conv(c, P); return y";
        check(&Case::new(&tensors, body));
    }
}

#[test]
fn a_result_that_is_read_twice_is_not_fused_away() {
    let body = "a = Conv(x, E); b = Relu(a); c = Conv(b, D, group=8); return a, b, c";
    let case = Case::new("x[1,3,6,6] E[8,3,1,1] D[8,1,3,3]", body);
    check_kernels(&case, &["product", "pointwise", "depthwise"]);
}

#[test]
fn pools() {
    for (x, window) in [
        ("2,19,9,8", "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]"),
        ("1,3,7,10", "kernel_shape=[2,3], dilations=[2,2], pads=[1,2,0,1]"),
        ("1,33,8,8", "kernel_shape=[3,3], strides=[2,2], ceil_mode=1"),
        ("2,5,17", "kernel_shape=[4], strides=[3], pads=[2,1]"),
        ("1,4,4,5,6", "kernel_shape=[2,2,3], pads=[1,0,1,0,1,1]"),
    ] {
        let body = format!(
            "a = MaxPool(x, {window}); b = AveragePool(x, {window})
             c = AveragePool(x, {window}, count_include_pad=1); return a, b, c"
        );
        check(&Case::new(&format!("x[{x}]"), &body).starting_with(0, &NOT_FINITE));
    }
}
