//! `If`, `Loop` and `Scan`, with bodies that are split between backends.

use tenon::Tensor;
use tenon_ir::{DType, TensorType};
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::model;

use super::{floats, run, session};

#[test]
fn an_if_follows_a_computed_condition_from_run_to_run() {
    let body = "zero: f32[] = 0; s = ReduceSum(x); c = Greater(s, zero)
                y = If(c, x) then_branch(| x) { n = Neg(x); return n } else_branch(| x) {
                    i = NonZero(x); f = Cast(i, to=f32); return f
                }
                return y";
    let session = session("x: f32[2]", body, &["Neg"]);
    for (x, y) in [([1., 2.], &[-1., -2.][..]), ([0., -1.], &[1.]), ([3., 0.], &[-3., 0.])] {
        assert_eq!(run(&session, &[("x", floats(&x))]), [y]);
    }
}

const DOUBLING: &str = "go: bool[] = true; limit: f32[] = 20
    y, trace = Loop(n, go, x, limit) body(i, c, v, | limit) {
        d = Add(v, v); more = Less(d, limit); seen: f32[1] = Neg(d); return more, d, seen
    }
    return y, trace";

#[test]
fn a_loop_ends_at_its_count_or_its_condition_and_its_body_is_partitioned() {
    let session = session("n: i64[], x: f32[1]", DOUBLING, &["Add"]);
    let inputs = |turns: i64| [("n", Tensor::scalar(turns)), ("x", floats(&[3.]))];
    assert_eq!(run(&session, &inputs(2)), [&[12.][..], &[-6., -12.]]);
    assert_eq!(run(&session, &inputs(9)), [&[24.][..], &[-6., -12., -24.]]);
    assert_eq!(session.run(&inputs(0)).unwrap()[1].1.shape(), [0, 1]);
    let (_, report) = session.run_reporting(&inputs(9)).unwrap();
    let on_test = report.regions.iter().filter(|region| region.backend == "test");
    assert_eq!(on_test.map(|region| &region.ops[..]).collect::<Vec<_>>(), [["Add"]]);
}

#[test]
fn a_loop_may_grow_its_state_but_not_what_it_stacks() {
    let growing = |outputs, results| {
        let body = format!("body(i, c, v) {{ w = Concat(v, v, axis=0); return {results} }}");
        session(
            "x: f32[1]",
            &format!("n: i64[] = 2; {outputs} = Loop(n, _, x) {body}; return {outputs}"),
            &[],
        )
    };
    let x = [("x", floats(&[5.]))];
    assert_eq!(run(&growing("y", "c, w"), &x), [[5.; 4]]);
    let error = growing("y, z", "c, w, w").run(&x).unwrap_err().to_string();
    assert_eq!(error, "Loop `y`: turn 1 gives f32[4], but turn 0 gave f32[2]");
}

#[test]
fn a_scan_keeps_to_its_axes_and_directions() {
    let body = "start: f32[2] = 0
        y, sums = Scan(start, x, num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
                       scan_output_axes=[-1]) body(total, column) { s = Add(total, column); return s, s }
        return y, sums";
    let x = Tensor::new([2, 3], &[1f32, 2., 3., 10., 20., 30.]).unwrap();
    let outputs = run(&session("x: f32[2, 3]", body, &["Add"]), &[("x", x)]);
    assert_eq!(outputs, [&[6., 60.][..], &[3., 5., 6., 30., 50., 60.]]);
}

#[test]
fn the_first_scan_has_a_batch_with_lengths() {
    let body = "start: f32[2] = 0; lengths: i64[2] = [3, 1]
        y, sums = Scan(lengths, start, x, num_scan_inputs=1) body(total, item) {
            s = Add(total, item); return s, s
        }
        return y, sums";
    let mut graph = model("x: f32[2, 3]", body);
    graph.opset = Some(8);
    let x = Tensor::new([2, 3], &[1f32, 2., 3., 10., 20., 30.]).unwrap();
    let outputs = run(&Session::new(graph, SessionOptions::default()).unwrap(), &[("x", x)]);
    assert_eq!(outputs, [&[6., 10.][..], &[1., 3., 6., 10., 0., 0.]]);
}

#[test]
fn sequences_pass_through_bodies() {
    let body = "n: i64[] = 2; empty = SequenceEmpty()
        built = Loop(n, _, empty, x) body(i, c, s, | x) { t = SequenceInsert(s, x); return c, t }
        negated = SequenceMap(built) body(item) { m = Neg(item); return m }
        y = ConcatFromSequence(negated, axis=0); return y";
    let outputs = run(&session("x: f32[2]", body, &["Neg"]), &[("x", floats(&[1., 2.]))]);
    assert_eq!(outputs, [[-1., -2., -1., -2.]]);
}

/// Does `step` once, in a body whose `s` is the sequence [1], [2], [3], and joins the sequence `t`.
fn after_step(step: &str) -> Result<Vec<f32>, String> {
    let body = format!(
        "once: i64[] = 1; xs = SplitToSequence(x)
         changed = Loop(once, _, xs) body(i, c, s) {{ nine: f32[1] = 9; {step}; return c, t }}
         y = ConcatFromSequence(changed, axis=0); return y"
    );
    let outputs = session("x: f32[3]", &body, &[]).run(&[("x", floats(&[1., 2., 3.]))]);
    Ok(outputs.map_err(|error| error.to_string())?[0].1.to_vec().unwrap())
}

#[test]
fn a_body_changes_a_sequence_at_any_position_and_keeps_the_old_one() {
    for (step, y) in [
        ("t = SequenceInsert(s, nine)", &[1., 2., 3., 9.][..]),
        ("t = SequenceInsert(s, nine, i)", &[9., 1., 2., 3.]),
        ("p: i32[] = -1; t = SequenceInsert(s, nine, p)", &[1., 2., 9., 3.]),
        ("t = SequenceErase(s)", &[1., 2.]),
        ("p: i64[] = 1; t = SequenceErase(s, p)", &[1., 3.]),
        (
            "u = SequenceErase(s, i); a = SequenceAt(u, i); t = SequenceInsert(s, a)",
            &[1., 2., 3., 2.],
        ),
    ] {
        assert_eq!(after_step(step).unwrap(), y, "{step}");
    }
}

#[test]
fn a_wrong_change_to_a_sequence_names_the_node() {
    for (step, cause) in [
        ("p: i64[] = 4; t = SequenceInsert(s, nine, p)", "position 4 is out of range"),
        ("p: i64[] = -4; t = SequenceErase(s, p)", "position -4 is out of range"),
        ("t = SequenceErase(s, nine)", "the position is f32[1], not one integer"),
        ("t = SequenceInsert(s, i)", "a sequence of f32 cannot hold i64"),
        ("t = SequenceInsert(s, s)", "input 1 must be a tensor"),
    ] {
        let error = after_step(step).unwrap_err();
        assert!(error.contains("`t`") && error.contains(cause), "{error}");
    }
}

/// A model in which the body of `control` draws a vector `r`, whose six values come out in `y`.
fn drawing(control: &str, draw: &str) -> Session {
    let constants = "n: i64[] = 6; two: i64[] = 2; three: i64[] = 3; steps: f32[6] = 0";
    let text = format!("{constants}; {}; return y", control.replace("DRAW", draw));
    session("x: f32[64]", &text, &["Mul"])
}

#[test]
fn a_seeded_operator_repeats_in_each_run_and_differs_in_each_turn() {
    let controls = [
        "y = Loop(n, _, x) body(i, c, | x) { DRAW; return c, r }",
        "y = Scan(steps, x, num_scan_inputs=1) body(step, | x) { DRAW; return r }",
        "parts = SplitToSequence(steps)
         drawn = SequenceMap(parts, x) body(part, | x) { DRAW; return r }
         y = ConcatFromSequence(drawn, axis=0)",
        "y = Loop(two, _, three, x) body(i, c, | three, x) {
             inner = Loop(three, _, x) body(j, d, | x) { DRAW; return d, r }
             return c, inner
         }",
        "y = Loop(n, _, x) body(i, c, | x) {
             chosen = If(c, x) then_branch(| x) { DRAW; return r } else_branch(| x) { return x }
             return c, chosen
         }",
    ];
    let draws = [
        "r = RandomUniform(shape=[64], seed=1.0)",
        "r = RandomNormalLike(x, seed=0.0)",
        "r = Bernoulli(x, seed=1.0)",
        "even: f32[1, 4] = 0; k = Multinomial(even, sample_size=64, seed=1.0); r = Cast(k, to=f32)",
        "half: f32[] = 0.5; training: bool[] = true; r = Dropout(x, half, training, seed=1)",
    ];
    let inputs = [("x", floats(&[0.5; 64]))];
    for (control, draw) in controls.iter().flat_map(|control| draws.map(|draw| (control, draw))) {
        let session = drawing(control, draw);
        let first = run(&session, &inputs);
        let turns: Vec<_> = first[0].chunks(64).collect();
        assert_eq!(turns.len(), 6);
        assert!((1..6).all(|at| !turns[..at].contains(&turns[at])), "{draw} in {control}");
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..3).for_each(|_| assert_eq!(run(&session, &inputs), first)));
            }
        });
        assert_eq!(run(&drawing(control, draw), &inputs), first);
    }
}

#[test]
fn the_turns_of_a_seeded_operator_are_uniform_and_uncorrelated() {
    let body = "n: i64[] = 4000
        y = Loop(n, _) body(i, c) { r = RandomUniform(shape=[1], seed=0.0); return c, r }
        return y";
    let centered: Vec<_> = run(&session("", body, &[]), &[])[0].iter().map(|y| y - 0.5).collect();
    let covariance = |lag: usize| {
        centered.iter().zip(&centered[lag..]).map(|(a, b)| a * b).sum::<f64>() / 4000. * 12.
    };
    assert!((centered.iter().sum::<f64>() / 4000.).abs() < 0.02);
    assert!((covariance(0) - 1.).abs() < 0.06 && covariance(1).abs() < 0.06);
}

#[test]
fn dropout_draws_only_in_the_runs_that_train() {
    let body = "half: f32[] = 0.5; y = Dropout(x, half, training); return y";
    let session = session("x: f32[64], training: bool[]", body, &[]);
    let dropout = |training: u8| {
        let training = Tensor::from_bytes(TensorType::new(DType::BOOL, []), &[training]).unwrap();
        run(&session, &[("x", floats(&[1.; 64])), ("training", training)]).remove(0)
    };
    let first = dropout(1);
    assert!(first.iter().all(|y| [0., 2.].contains(y)));
    assert_eq!(dropout(0), [1.; 64]);
    assert_ne!(dropout(1), first);
}
