//! One plan for many sizes: its guards, its bindings, and the sizes that it must refuse.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenon::Tensor;
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{Interpreter, model};
use tenon_tools::explain;

use super::plans::counted;
use super::{floats, options, run, session};

fn ramp(len: usize) -> Tensor {
    floats(&Vec::from_iter((0..len).map(|index| index as f32)))
}

fn ones(shape: &[usize]) -> Tensor {
    Tensor::new(shape, &vec![1f32; shape.iter().product()]).unwrap()
}

/// A session on one backend, and a way to ask how many regions that has compiled.
fn compiling(
    inputs: &str,
    body: &str,
    backend: Interpreter,
) -> (Session, impl Fn() -> usize + use<>) {
    let (count, mut options) = (Arc::new(AtomicUsize::new(0)), SessionOptions::default());
    options.policy.backends.push(backend.counting(count.clone()).named("test"));
    (Session::new(model(inputs, body), options).unwrap(), move || count.load(Ordering::Relaxed))
}

#[test]
fn the_second_size_is_planned_for_all_but_zero_and_one() {
    let (session, plans) = counted("x: f32[n]", "y = Neg(x); return y");
    let at = |len| assert_eq!(run(&session, &[("x", floats(&vec![2.; len]))]), [vec![-2.; len]]);
    (2..100).for_each(at);
    assert_eq!(plans(), 2);
    [1, 0, 1, 0, 500].into_iter().for_each(at);
    assert_eq!(plans(), 4);
}

#[test]
fn shape_arithmetic_and_ranges_follow_the_size() {
    let body = "s = Shape(x); two: i64[1] = 2; zero: i64[] = 0; one: i64[] = 1
        half = Div(s, two); back = Slice(x, half, s)
        left = Sub(s, half); count = Squeeze(left); places = Range(zero, count, one)
        real = Cast(places, to=f32); y = Sub(back, real); return y";
    let (session, plans) = counted("x: f32[n]", body);
    for len in 4..60 {
        assert_eq!(run(&session, &[("x", ramp(len))]), [vec![(len / 2) as f64; len - len / 2]]);
    }
    assert_eq!(plans(), 2);
}

#[test]
fn a_length_past_a_position_table_is_an_error_that_names_the_node_and_the_sizes() {
    let body = "table: f32[8] = 1; zero: i64[1] = 0; s = Shape(x)
        places = Slice(table, zero, s); y = Add(x, places); return y";
    let session = session("x: f32[n]", body, &["Add"]);
    let at = |len| session.run(&[("x", ones(&[len]))]).map(|outputs| outputs[0].1.clone());
    [3, 5, 8].into_iter().for_each(|len| assert_eq!(at(len).unwrap(), floats(&vec![2.; len])));
    assert_eq!(at(9).unwrap_err().to_string(), "Add `y`: shapes [[9], [8]] do not broadcast");
    assert_eq!(at(7).unwrap(), floats(&[2.; 7]));
}

#[test]
fn a_size_that_an_operator_refuses_never_reaches_its_kernel() {
    let body = "k: i64[1] = 4; top, at = TopK(x, k); return top";
    let session = session("x: f32[n]", body, &["TopK"]);
    assert_eq!(run(&session, &[("x", ramp(6))]), [[5., 4., 3., 2.]]);
    assert_eq!(run(&session, &[("x", ramp(5))]), [[4., 3., 2., 1.]]);
    let error = session.run(&[("x", ramp(3))]).unwrap_err().to_string();
    assert_eq!(error, "TopK `top`: axis 0 of f32[3] has fewer than 4 elements");
}

#[test]
fn sizes_that_were_equal_by_chance_may_differ() {
    let body = "t = Transpose(x); y = Neg(t); return y";
    let (session, plans) = counted("x: f32[n, n]", body);
    for shape in [[2, 2], [3, 3], [3, 4], [5, 2]] {
        assert_eq!(session.run(&[("x", ones(&shape))]).unwrap()[0].1.shape(), [shape[1], shape[0]]);
    }
    assert_eq!(plans(), 2);
}

#[test]
fn inputs_that_share_a_symbol_may_come_to_differ() {
    let body = "y = Concat(a, b, axis=0); return y";
    let (session, plans) = counted("a: f32[n], b: f32[n]", body);
    for [a, b] in [[2, 2], [3, 3], [4, 4], [3, 4], [5, 2], [6, 6]] {
        let outputs = session.run(&[("a", ones(&[a])), ("b", ones(&[b]))]).unwrap();
        assert_eq!(outputs[0].1, ones(&[a + b]));
    }
    assert_eq!(plans(), 3);
}

#[test]
fn sizes_that_an_operator_needs_equal_become_one_so_that_attention_is_still_recognised() {
    let inputs = "q: f32[1, 1, 1, 4], past: f32[1, 1, p, 4], mask: f32[total]";
    let body = "k = Concat(past, q, axis=2); t = Transpose(k, perm=[0, 1, 3, 2])
        s = Shape(mask); lead: i64[3] = [1, 1, 4]; shape = Concat(lead, s, axis=0); r = Reshape(t, shape)
        scores = MatMul(q, r); masked = Add(scores, mask); w = Softmax(masked); y = MatMul(w, k)
        return y";
    let session = session(inputs, body, &["Attention"]);
    let step = |past, total| {
        let [q, past, mask] = [&[1, 1, 1, 4][..], &[1, 1, past, 4], &[total]].map(ones);
        session.run_reporting(&[("q", q), ("past", past), ("mask", mask)])
    };
    step(3, 4).unwrap();
    let (outputs, report) = step(7, 8).unwrap();
    assert_eq!(outputs[0].1, ones(&[1, 1, 1, 4]));
    let fused = report.regions.iter().find(|region| region.backend == "test").unwrap();
    assert!(fused.inputs.iter().any(|input| input.ty == "f32[1, 1, p + 1, 4]"), "{report}");
    assert!(step(7, 9).unwrap_err().to_string().starts_with("Reshape `r`: "));
}

#[test]
fn a_backend_is_asked_again_at_each_size_and_may_decline() {
    let backend = Interpreter::taking(&["Neg"]).up_to(10);
    let (session, _) = compiling("x: f32[n]", "y = Neg(x); return y", backend);
    for (len, place) in
        [(3, "test"), (4, "test"), (11, "reference"), (10, "test"), (11, "reference")]
    {
        let (outputs, report) = session.run_reporting(&[("x", ones(&[len]))]).unwrap();
        assert_eq!((&outputs[0].1, &*report.regions[0].backend), (&floats(&vec![-1.; len]), place));
    }
}

#[test]
fn a_new_size_compiles_only_the_nodes_that_see_it() {
    let body = "a = Neg(x); b = Neg(a); c = Neg(b); joined = Concat(past, c, axis=0)
        total = ReduceSum(joined); d = Neg(total); e = Neg(d); return e";
    let backend = Interpreter::taking(&["Neg", "Concat", "ReduceSum"]);
    let (session, compiled) = compiling("x: f32[1], past: f32[n]", body, backend);
    let at = |len| {
        let inputs = [("x", ones(&[1])), ("past", ones(&[len]))];
        assert_eq!(run(&session, &inputs), [[len as f64 - 1.]]);
    };
    [2, 3].into_iter().for_each(at);
    let before = compiled();
    [4, 5, 4, 3, 5].into_iter().for_each(at);
    assert_eq!((before, compiled()), (4, 6));
}

#[test]
fn bindings_that_hold_much_memory_make_way_for_newer_ones() {
    let body = "n = Size(x); zero: i64[] = 0; one: i64[] = 1; places = Range(zero, n, one)
        real = Cast(places, to=f32); y = Add(x, real); return y";
    let (session, compiled) = compiling("x: f32[n]", body, Interpreter::taking(&["Add"]));
    let at = |len: usize| session.run(&[("x", ones(&[len]))]).map(|_| compiled()).unwrap();
    assert_eq!([2, 3, 4, 3].map(at), [1, 2, 3, 3]);
    // Each of these holds 20 MiB of positions.
    let large = 5 << 20;
    assert_eq!([large, large + 1, large + 1, large].map(at), [4, 5, 5, 6]);
}

#[test]
fn a_loop_that_slices_by_its_counter_compiles_nothing_in_later_turns() {
    let body = "zero: f32[1] = 0
        y = Loop(n, _, zero, x) body(i, c, sum, | x) {
            first: i64[1] = 0; one: i64[1] = 1; start = Unsqueeze(i, first); end = Add(start, one)
            item = Slice(x, start, end); next = Add(sum, item); return c, next
        }
        return y";
    let backend = Interpreter::taking(&["Add", "Gather", "Slice"]);
    let (session, compiled) = compiling("x: f32[300], n: i64[]", body, backend);
    assert_eq!(run(&session, &[("x", ramp(300)), ("n", Tensor::scalar(300_i64))]), [[299. * 150.]]);
    assert!(compiled() <= 3, "{} regions were compiled", compiled());
    // Past the end the slice is empty, and so is the sum.
    assert_eq!(run(&session, &[("x", ramp(300)), ("n", Tensor::scalar(301_i64))]), [[0.; 0]]);
}

#[test]
fn a_count_that_comes_from_data_is_a_size_too() {
    let body = "i = NonZero(x); g = Gather(x, i); y = Neg(g); return y";
    let (session, plans) = counted("x: f32[20]", body);
    for count in 2..20 {
        let x = floats(&Vec::from_iter((0..20).map(|index| f32::from(index < count))));
        assert_eq!(run(&session, &[("x", x)]), [vec![-1.; count]]);
    }
    assert_eq!(plans(), 2);
}

#[test]
fn explain_shows_the_plan_for_other_sizes() {
    let body = "table: f32[8] = 1; zero: i64[1] = 0; s = Shape(x, start=1)
        places = Slice(table, zero, s); y = Add(x, places); z = Concat(y, y, axis=1); return z";
    let (graph, x) = (model("x: f32[batch, length]", body), ones(&[1, 3]));
    let report =
        explain(graph, &[("x".into(), x)], options(&["Add", "Concat"])).unwrap().to_string();
    let expected = "
at other sizes
  if   batch >= 2
  if   length >= 2
  if   length <= 8
  region 0 on test
    in   `x` f32[batch, length] plain
    in   `places` f32[length] plain
    out  `z` f32[batch, 2 * length] plain
";
    assert!(report.contains("`z` f32[1, 6]") && report.ends_with(expected), "{report}");
}

#[test]
fn causal_attention_holds_no_mask() {
    let body = "y = Attention(x, x, x, is_causal=1); return y";
    let text = format!("tenon 1 graph(x: f32[1, 1, 3000, 2]) opset 23 {{ {body} }}");
    let graph = tenon_ir::text::parse(&text).unwrap();
    let graph = tenon_passes::specialize(&graph, &[ones(&[1, 1, 3000, 2])]).unwrap();
    assert!(graph.value_ids().all(|value| graph.ty(value).elements() <= 6000), "{graph}");
}

#[test]
fn plans_that_hold_much_memory_make_way_for_newer_ones() {
    // The depth must be a number, and each plan holds that many positions: 12 MiB of them.
    let body = "n = Size(x); values: f32[2] = [0, 1]; hot = OneHot(i, n, values); y = Mul(hot, x); return y";
    let (session, plans) = counted("x: f32[n], i: i64[]", body);
    let at = |extra: usize| {
        session.run(&[("x", ones(&[(3 << 19) + extra])), ("i", Tensor::scalar(0_i64))]).unwrap();
        plans()
    };
    let made = [0, 1, 2, 3, 4].map(at)[4];
    assert_eq!([4, 3, 1].map(at), [made, made, made + 1]);
}
