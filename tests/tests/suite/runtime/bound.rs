//! Outputs that are bound to the caller's tensors, and state that is updated in place.

use tenon::{BoundOutput, Tensor};
use tenon_ir::text::parse;
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{cpu_paths, model};

use super::{floats, options};

const APPEND: &str = "next = TensorScatter(cache, row, at) from append";

fn cached(body: &str, options: SessionOptions) -> Session {
    let inputs = "cache: f32[1, 1, n, 1], row: f32[1, 1, 1, 1], at: i64[1]";
    let text = format!("tenon 1 graph({inputs}) opset 24 {{ {body} }}");
    Session::new(parse(&text).unwrap(), options).unwrap()
}

/// `reference`, a backend without `tenon.in-place`, and `cpu`.
fn placements() -> [SessionOptions; 3] {
    [options(&[]), options(&["CacheUpdate"]), cpu_paths().next().unwrap().1]
}

fn cache(len: usize) -> [BoundOutput; 1] {
    [BoundOutput::state("cache", "next", Tensor::new([1, 1, len, 1], &vec![9f32; len]).unwrap())]
}

fn row(at: i64) -> [(&'static str, Tensor); 2] {
    let row = Tensor::new([1; 4], &[at as f32]).unwrap();
    [("row", row), ("at", Tensor::new([1], &[at]).unwrap())]
}

fn elements(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

#[test]
fn a_cache_stays_in_its_tensor_on_any_backend_and_at_any_size() {
    for options in placements() {
        let session = cached(&format!("{APPEND}; return next"), options);
        for len in [3, 4, 5] {
            let mut state = cache(len);
            let address = state[0].tensor.bytes().as_ptr();
            for at in 0..2 {
                assert!(session.run_into(&row(at), &mut state, &|| false).unwrap().is_empty());
            }
            assert_eq!(elements(&state[0].tensor), [0., 1., 9., 9., 9.][..len]);
            assert_eq!(state[0].tensor.bytes().as_ptr(), address);
        }
    }
}

#[test]
fn other_readers_of_a_cache_see_it_as_it_was() {
    for options in placements() {
        let body = format!("{APPEND}; change = Sub(next, cache); return next, change, cache");
        let mut state = cache(2);
        let clone = state[0].tensor.clone();
        let others = cached(&body, options).run_into(&row(1), &mut state, &|| false).unwrap();
        let seen = [&state[0].tensor, &others[0].1, &others[1].1, &clone].map(elements);
        assert_eq!(seen, [[9., 1.], [0., -8.], [9., 9.], [9., 9.]]);
    }
}

#[test]
fn two_states_may_change_places() {
    let graph = model("a: f32[1], b: f32[1]", "c = Identity(b); d = Identity(a); return c, d");
    let mut states =
        [BoundOutput::state("a", "c", floats(&[1.])), BoundOutput::state("b", "d", floats(&[2.]))];
    let session = Session::new(graph, options(&[])).unwrap();
    session.run_into(&[] as &[(&str, Tensor)], &mut states, &|| false).unwrap();
    assert_eq!(states.map(|state| elements(&state.tensor)), [[2.], [1.]]);
}

#[test]
fn what_does_not_fit_names_the_node() {
    for options in placements() {
        let session = cached(&format!("{APPEND}; return next"), options);
        let error = session.run_into(&row(2), &mut cache(2), &|| false).unwrap_err().to_string();
        assert!(
            error.contains("`append`") && error.contains("longer than its cache of 2"),
            "{error}"
        );

        let inputs = [&row(0)[..], &[("cache", cache(2)[0].tensor.clone())]].concat();
        for (output, expected) in [
            ("next", "`append`: output `next` is f32[1, 1, 2, 1], which does not fit the f32[1]"),
            ("other", "there is no output `other`"),
        ] {
            let mut bound = [BoundOutput::new(output, floats(&[0.]))];
            let error = session.run_into(&inputs, &mut bound, &|| false).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
