//! Kernels that write into their neighbours' tensors, Resize, and GroupNorm.

use super::{Case, NOT_FINITE, check, check_kernels, cpu_paths};

/// Checks a case, and gives how many of its kernels only copy.
#[track_caller]
fn copies(tensors: &str, body: &str) -> usize {
    let case = Case::new(tensors, body);
    check(&case);
    let timings = case.session(cpu_paths().next().unwrap().1).profile(&case.inputs).unwrap();
    timings.iter().filter(|timing| timing.kernel == "copy").count()
}

/// The input is brought to its channels last, and the output back.
const AT_THE_ENDS: usize = 2;
const IMAGE: &str = "x[2,5,14,13] W[18,5,1,1] V[18,18,1,1] T[20,18,3,3] D[18,1,3,3] G[6,6,1,1]";

#[test]
fn every_kind_of_branch_writes_into_its_concat() {
    let body = "a = Conv(x, W); b = Conv(a, V); c = Relu(b); d = Conv(a, T, pads=[1,1,1,1])
                e = Conv(a, D, group=18, pads=[1,1,1,1]); f = Conv(a, G, group=3); g = Tanh(a)
                h = MaxPool(a, kernel_shape=[3,3], pads=[1,1,1,1])
                small = AveragePool(a, kernel_shape=[2,2]); sizes: i64[4] = [2,18,14,13]
                i = Resize(small, _, _, sizes, mode=\"linear\")
                y = Concat(c, d, e, f, g, h, i, axis=1); return y";
    assert_eq!(copies(IMAGE, body), AT_THE_ENDS);
}

#[test]
fn a_dense_block_copies_nothing() {
    let tensors = "x[2,5,6,7] W[9,5,1,1] P[8,9,1,1] A[4,8,1,1] Q[8,13,1,1] B[3,8,1,1] C[7,16,1,1]";
    for last in ["Concat(a, b, c, axis=1)", "Concat(ab, c, axis=1)"] {
        let body = format!(
            "a = Conv(x, W); p = Conv(a, P); b = Conv(p, A); ab = Concat(a, b, axis=1)
             q = Conv(ab, Q); c = Conv(q, B); abc = {last}; y = Conv(abc, C); return y"
        );
        assert_eq!(copies(tensors, &body), AT_THE_ENDS);
    }
}

#[test]
fn operands_that_cannot_be_written_in_place_are_copied() {
    for rest in [
        "y = Concat(b, b, x, b, axis=1); return y",
        "s = Add(b, a); t = Conv(a, V); y = Concat(s, t, axis=1); return y, t",
        "p, q = Split(b, axis=1, num_outputs=2); y = Concat(q, b, p, axis=1); return y",
        "y = Concat(a, b, axis=1); z = Concat(b, a, axis=1); return y, z",
        "t = Tanh(a); u = Concat(t, b, axis=1); y = Concat(b, u, t, axis=1); return y, u",
    ] {
        check(&Case::new(IMAGE, &format!("a = Conv(x, W); b = Conv(a, V); {rest}")));
    }
}

#[test]
fn a_producer_writes_inside_the_padding() {
    let body =
        "a = Conv(x, W); b = Relu(a); y = Conv(b, T, pads=[1,2,0,1], strides=[2,2]); return y";
    // The one more is of the border alone.
    assert_eq!(copies(IMAGE, body), AT_THE_ENDS + 1);
}

#[test]
fn a_loop_writes_one_channel_of_wider_pixels() {
    let body = "scale: f32[] = 0.01; zero: i8[] = 3; q = QuantizeLinear(x, scale, zero)
                w: i8[2,1,1,3] = [1, -2, 3, 4, 5, -6]; y = ConvInteger(q, w, zero, pads=[0,2,0,0])
                return y";
    check(&Case::new("x[1,1,7,16]", body));
}

#[test]
fn a_batch_norm_and_a_relu_join_the_product_after_them() {
    let body = "a = Conv(x, W); b = Abs(S); n = BatchNormalization(a, S, M, M, b); r = Relu(n)
                c = Conv(r, V); y = Add(c, a); return y";
    let case = Case::new("x[3,5,31,17] W[19,5,1,1] V[19,19,1,1] S[19] M[19]", body);
    let timings = case.session(cpu_paths().next().unwrap().1).profile(&case.inputs).unwrap();
    assert!(timings.iter().any(|it| it.kernel.contains(" + product")), "{timings:?}");
    check(&case.starting_with(0, &NOT_FINITE));
}

#[test]
fn resizing_in_every_mode() {
    for mode in [
        "mode=\"nearest\"",
        "mode=\"linear\"",
        "mode=\"linear\", coordinate_transformation_mode=\"align_corners\"",
        "mode=\"linear\", antialias=1",
        "mode=\"cubic\", exclude_outside=1",
    ] {
        for (from, to) in [
            (&[2, 19, 5, 7][..], &[2, 19, 10, 14][..]),
            (&[1, 3, 20, 9], &[1, 3, 6, 31]),
            (&[1, 40, 6, 9], &[1, 40, 6, 4]),
            (&[1, 8, 1, 1], &[1, 8, 5, 1]),
            (&[2, 5, 11], &[2, 5, 30]),
        ] {
            let sizes = format!("sizes: i64[{}] = {to:?}", to.len());
            let body = format!("{sizes}; y = Resize(x, _, _, sizes, {mode}); return y");
            check(&Case::new(&format!("x{from:?}"), &body));
            let inside = body.replace("return y", "z = Tanh(y); return z");
            check_kernels(&Case::new(&format!("x{from:?}"), &inside), &["resize", "pointwise"]);
        }
    }
}

#[test]
fn group_norm_as_pytorch_writes_it_leaves_the_channels_last() {
    let body = "a = Conv(x, W, B); far: f32[] = 30; b = Add(a, far); groups: i64[3] = [0, 3, -1]
                g = Reshape(b, groups); n = InstanceNormalization(g, S, T); shape = Shape(b)
                y = Reshape(n, shape); return y";
    for image in ["x[2,5,40,33]", "x[1,5,3,2]"] {
        let tensors = format!("{image} W[21,5,1,1] B[21] S[3] T[3]");
        check_kernels(&Case::new(&tensors, body), &["product", "moments", "pointwise"]);
        assert_eq!(copies(&tensors, body), AT_THE_ENDS);
    }
}
