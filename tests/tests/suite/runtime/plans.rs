//! The plan cache, and stages that wait for computed shapes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tenon::Tensor;
use tenon_ir::Graph;
use tenon_passes::Instrument;
use tenon_runtime::Session;
use tenon_tests::model;

use super::{floats, options, run, session};

#[derive(Default)]
struct Plans(AtomicUsize);

impl Instrument for Plans {
    fn after_pass(&self, pass: &str, _: &Graph, _: Duration) {
        self.0.fetch_add((pass == "partition").into(), Ordering::Relaxed);
    }
}

/// A session, and a way to ask how many plans it has made.
pub fn counted(inputs: &str, body: &str) -> (Session, impl Fn() -> usize + use<>) {
    let (plans, mut options) = (Arc::new(Plans::default()), options(&["Neg"]));
    options.passes.instruments.push(plans.clone());
    (Session::new(model(inputs, body), options).unwrap(), move || plans.0.load(Ordering::Relaxed))
}

#[test]
fn an_operator_that_needs_numbers_has_a_plan_for_each_shape_and_old_ones_are_dropped() {
    let body = "one: i64[1] = 1; y = CenterCropPad(x, one); return y";
    let (session, plans) = counted("x: f32[n]", body);
    let at = |len| assert_eq!(run(&session, &[("x", floats(&vec![2.; len]))]), [[2.]]);
    [2, 3, 2, 4, 3].into_iter().for_each(at);
    assert_eq!(plans(), 3);
    (5..102).for_each(at);
    at(101);
    assert_eq!(plans(), 100);
    at(2);
    assert_eq!(plans(), 101);
}

#[test]
fn a_plan_is_keyed_by_the_values_that_it_read_and_by_no_others() {
    let (session, plans) =
        counted("x: f32[6], s: i64[2]", "r = Reshape(x, s); y = Neg(r); return y");
    for (fill, shape, planned) in [(1., [2i64, 3], 1), (2., [2, 3], 1), (3., [3, 2], 2)] {
        let inputs = [("x", floats(&[fill; 6])), ("s", Tensor::new([2], &shape).unwrap())];
        let y = &session.run(&inputs).unwrap()[0].1;
        assert_eq!(*y, Tensor::new(shape.map(|size| size as usize), &[-fill; 6]).unwrap());
        assert_eq!(plans(), planned);
    }
}

#[test]
fn only_the_stage_after_a_computed_shape_is_planned_again() {
    let body = "n = Neg(x); i = NonZero(n); g = Gather(x, i); y = Neg(g); return y";
    let (session, plans) = counted("x: f32[3]", body);
    assert_eq!(run(&session, &[("x", floats(&[1., 0., 3.]))]), [[-1., -3.]]);
    assert_eq!(run(&session, &[("x", floats(&[0., 2., 4.]))]), [[-2., -4.]]);
    assert_eq!(plans(), 2);
    assert_eq!(run(&session, &[("x", floats(&[0., 0., 0.]))]), [[0.; 0]]);
    assert_eq!(plans(), 3);
}

#[test]
fn a_shape_that_is_carried_into_a_later_stage_is_not_stale() {
    let body = "s = Shape(x); i = NonZero(z); c = Cast(i, to=f32); t = ReduceSum(c, keepdims=0)
                y = Expand(t, s); return y";
    let session = session("x: f32[n], z: f32[2]", body, &[]);
    for len in [2, 3, 2] {
        let inputs = [("x", floats(&vec![0.; len])), ("z", floats(&[0., 1.]))];
        assert_eq!(run(&session, &inputs), [vec![1.; len]]);
    }
}

#[test]
fn a_loop_over_sequences_needs_the_same_few_plans_for_any_number_of_turns() {
    let reads = "xs = SplitToSequence(x); zero: f32[1] = 0
        y = Loop(n, _, zero, xs) body(i, c, sum, | xs) {
            item = SequenceAt(xs, i); next = Add(sum, item); return c, next
        }";
    let appends = "empty = SequenceEmpty()
        built = Loop(n, _, empty, x) body(i, c, s, | x) {
            item = Gather(x, i); t = SequenceInsert(s, item); u = Identity(t); return c, u
        }
        last: i64[] = -1; y = SequenceAt(built, last)";
    let appends_in_a_branch = "empty = SequenceEmpty()
        built = Loop(n, _, empty, x) body(i, c, s, | x) {
            t = If(c, s, x) then_branch(| s, x) {
                u = SequenceInsert(s, x); return u
            } else_branch(| s, x) { return s }
            return c, t
        }
        y = SequenceLength(built)";
    let erases = "xs = SplitToSequence(x); first: i64[] = 0
        left = Loop(n, _, xs, first) body(i, c, s, | first) { t = SequenceErase(s, first); return c, t }
        y = SequenceAt(left, first)";
    let x = floats(&Vec::from_iter((0..200u8).map(f32::from)));
    type Expected = fn(f64) -> f64;
    let cases: [(_, Expected); 4] = [
        (reads, |n| n * (n - 1.) / 2.),
        (appends, |n| n - 1.),
        (appends_in_a_branch, |n| n),
        (erases, |n| n),
    ];
    for (body, expected) in cases {
        let (session, plans) = counted("x: f32[200], n: i64[]", &format!("{body}; return y"));
        for turns in [1_i64, 150, 70] {
            let inputs = [("x", x.clone()), ("n", Tensor::scalar(turns))];
            assert_eq!(run(&session, &inputs), [[expected(turns as f64)]], "{body}");
        }
        assert!(plans() <= 2, "{} plans for {body}", plans());
    }
}

#[test]
fn a_data_dependent_node_is_reported_and_breaks_strictness() {
    let (inputs, body) = ("x: f32[3]", "n = Neg(x); y = NonZero(n); return y");
    let x = [("x", floats(&[1., 0., 3.]))];
    let (_, report) = session(inputs, body, &["Neg"]).run_reporting(&x).unwrap();
    let backends: Vec<_> = report.regions.iter().map(|region| &*region.backend).collect();
    assert_eq!(backends, ["test", "reference"]);
    assert!(report.declined[0].reason.contains("from its data"));

    let mut options = options(&["Neg"]);
    options.policy.strict = true;
    let error = Session::new(model(inputs, body), options).unwrap().run(&x).unwrap_err();
    assert!(error.to_string().starts_with("NonZero `y` can only run on `reference`"), "{error}");
}

#[test]
fn outputs_may_be_inputs_constants_and_each_other() {
    let body = "k: f32[1] = 7; y = Neg(x); f = Flatten(y); return x, k, y, y as again, f";
    let outputs = run(&session("x: f32[2]", body, &["Neg"]), &[("x", floats(&[1., 2.]))]);
    assert_eq!(outputs, [&[1., 2.][..], &[7.], &[-1., -2.], &[-1., -2.], &[-1., -2.]]);
}

#[test]
fn a_failed_run_names_the_node_and_spoils_nothing() {
    let session = session("x: f32[2], i: i64[]", "pick = Gather(x, i); return pick", &[]);
    let inputs = |index: i64| [("x", floats(&[1., 2.])), ("i", Tensor::scalar(index))];
    let error = session.run(&inputs(2)).unwrap_err().to_string();
    assert!(error.starts_with("Gather `pick`: ") && error.contains("out of range"), "{error}");
    assert_eq!(run(&session, &inputs(-1)), [[2.]]);
}
