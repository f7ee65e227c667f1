//! Weights of a few bits, in blocks.

use super::{Case, NOT_FINITE, check, check_alone_and_in_batch, check_kernels, cpu_paths};

/// A constant of seeded bytes.
fn bytes(name: &str, shape: &[usize]) -> String {
    let mut random = fastrand::Rng::with_seed(3);
    let elements = Vec::from_iter((0..shape.iter().product()).map(|_| random.u8(..)));
    format!("{name}: u8{shape:?} = {elements:?}\n")
}

/// `more` is further operands and attributes of the node. `z` is packed zero points, and `Z` floats.
fn product([rows, depth, columns]: [usize; 3], bits: usize, block: usize, more: &str) -> Case {
    let blocks = depth.div_ceil(block);
    let body = format!(
        "{}{} y = com.microsoft::MatMulNBits(x, w, S, {more}, K={depth}, N={columns}, bits={bits}, \
         block_size={block}); return y",
        bytes("w", &[columns, blocks, block * bits / 8]),
        bytes("z", &[columns, (blocks * bits).div_ceil(8)]),
    );
    Case::new(&format!("S[{columns},{blocks}] Z[{columns},{blocks}] x[{rows},{depth}]"), &body)
}

#[test]
fn every_width_for_one_row_and_for_many() {
    for bits in [2, 4, 8] {
        for (sizes, block) in [
            ([1, 64, 150], 32),
            ([1, 40, 7], 16),
            ([1, 208, 70], 128),
            ([3, 96, 33], 16),
            ([13, 1100, 70], 64),
        ] {
            for zero_points in ["_", "z", "Z"] {
                check_kernels(&product(sizes, bits, block, zero_points), &["product"]);
                let rounded = format!("{zero_points}, accuracy_level=4");
                check_kernels(&product(sizes, bits, block, &rounded), &["round", "int8 product"]);
            }
        }
    }
}

#[test]
fn a_rounded_row_gets_the_same_bits_in_a_batch_as_alone() {
    let (depth, columns) = (1536, 192);
    let [alone, batch] = [1, 7].map(|rows| {
        product([rows, depth, columns], 4, 32, "_, accuracy_level=4")
            .filled(0, |at| (at as f32).sin())
    });
    check_alone_and_in_batch(&alone, &batch);
}

#[test]
fn a_row_that_is_not_finite_spoils_only_its_own_results() {
    for more in ["_", "_, accuracy_level=4"] {
        check(&product([5, 64, 20], 4, 32, more).starting_with(0, &NOT_FINITE));
    }
}

#[test]
fn the_largest_products_do_not_saturate() {
    for bits in [2, 4, 8] {
        let body = format!(
            "w: u8[1, 1, {}] = 255; s: f32[1] = 1; z: f32[1] = 0
             y = com.microsoft::MatMulNBits(x, w, s, z, K=128, N=1, bits={bits}, block_size=128,
                                            accuracy_level=4)
             return y",
            16 * bits
        );
        let case = Case::new("x[2,128]", &body).filled(0, |at| if at < 128 { 127. } else { -127. });
        let sum = (128 * 127 * ((1 << bits) - 1)) as f32;
        for (path, options) in cpu_paths() {
            let outputs = case.session(options).run(&case.inputs).unwrap();
            assert_eq!(outputs[0].1.to_vec::<f32>().unwrap(), [sum, -sum], "{path}");
        }
    }
}

/// ONNX Runtime drops the zero points in this case, so the schema's arithmetic is the oracle.
#[test]
fn a_list_of_groups_chooses_each_weights_scale_and_zero_point() {
    let groups = [1, 0].repeat(16);
    let body = format!(
        "w: u8[1, 2, 8] = 117; s: f32[2] = [1, 100]; z: u8[1] = 50; g: i32[32] = {groups:?}
         y = com.microsoft::MatMulNBits(x, w, s, z, g, K=32, N=1, block_size=16); return y"
    );
    let case = Case::new("x[1,32]", &body).filled(0, |_| 1.);
    let outputs = case.session(Default::default()).run(&case.inputs).unwrap();
    assert_eq!(outputs[0].1.to_vec::<f32>().unwrap(), [16. * ((5. - 3.) * 100. + (7. - 2.))]);
}

#[test]
fn a_blocked_dequantise_is_not_widened() {
    for rows in [1, 9] {
        let body = format!(
            "{}{} d = DequantizeLinear(w, S, z, axis=0, block_size=16); y = MatMul(x, d); return y",
            bytes("w", &[48, 35]),
            bytes("z", &[3, 35])
        );
        let case = Case::new(&format!("x[{rows},48] S[3,35]"), &body);
        check_kernels(&case, &["product"]);
        let report = case.run(cpu_paths().next().unwrap().1);
        assert_eq!(report.regions[0].ops, ["BlockMatMul"]);
    }
}
