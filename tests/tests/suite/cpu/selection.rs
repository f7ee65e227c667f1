//! Ranking, scattering, and sampling from regions.

use super::{Case, NOT_FINITE, check};

#[test]
fn the_best_elements_along_any_axis() {
    for axis in 0..3 {
        let body = format!(
            "k: i64[1] = [3]
             a = ArgMax(x, axis={axis}); b = ArgMin(x, axis={axis}, keepdims=0, select_last_index=1)
             c, d = TopK(x, k, axis={axis}); e, f = TopK(x, k, axis={axis}, largest=0)
             return a, b, c, d, e, f"
        );
        let case = || Case::new("x[3,70,19]", &body);
        check(&case().starting_with(0, &NOT_FINITE));
        check(&case().filled(0, |at| (at * at % 5) as f32));
    }
}

#[test]
fn scatters_with_every_reduction() {
    for reduction in ["none", "add", "mul", "min", "max"] {
        let body = format!(
            "i: i64[2, 3] = [0, -1, 2, 4, 1, 0]; j: i64[2, 1] = [3, -4]
             a = ScatterElements(x, i, u, axis=1, reduction=\"{reduction}\")
             b = ScatterND(x, j, v, reduction=\"{reduction}\"); return a, b"
        );
        check(&Case::new("x[4,21] u[2,3] v[2,21]", &body).starting_with(0, &NOT_FINITE));
    }
}

#[test]
fn regions_inside_and_across_the_edge() {
    for more in ["mode=\"max\", sampling_ratio=2", "spatial_scale=0.5"] {
        let body = format!(
            "boxes: f32[3, 4] = [1, 1, 7.5, 5, -4, -3, 30, 9, 2, 2, 2, 2]; of: i64[3] = [1, 0, 1]
             y = RoiAlign(x, boxes, of, output_height=3, output_width=2, {more}); return y"
        );
        check(&Case::new("x[2,19,9,11]", &body));
    }
}
