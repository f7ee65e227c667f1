//! What runs allocate, and what they share.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tenon_manager::{Need, Services};
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{bundled_registry, model};
use tenon_tools::random_inputs;

use super::{floats, run, session};

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}

/// Notes the largest allocation of each thread.
struct Watching;

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watching = Watching;

#[test]
fn a_warm_run_allocates_no_tensor_memory() {
    const TENSOR_BYTES: usize = 8 * 32 * 32 * 4;
    let body = "w: f32[8, 8, 3, 3] = 0.1; c = Conv(x, w, pads=[1, 1, 1, 1]); r = Relu(c)
                h = Cast(r, to=f16); t = Tanh(h); f = Cast(t, to=f32); s = Softmax(f, axis=1)
                y = Add(s, x); return y, r";
    let model = model("x: f32[1, 8, 32, 32]", body);
    let inputs = random_inputs(&model, &[]).unwrap();
    let mut options = SessionOptions::default();
    let names = ["example".to_string()];
    options.policy.backends =
        bundled_registry().backends(Some(&names), &[], &Services::new(1), Need::Run).unwrap();
    let session = Session::new(model, options).unwrap();
    let mut held = Vec::new();
    let mut largest_of_a_run = || {
        LARGEST.set(0);
        drop(std::mem::replace(&mut held, session.run(&inputs).unwrap()));
        LARGEST.get()
    };
    let largest = [(); 8].map(|()| largest_of_a_run());
    assert!(largest[0] >= TENSOR_BYTES);
    assert!(largest[4..].iter().all(|&bytes| bytes < TENSOR_BYTES / 16), "{largest:?}");
}

#[test]
fn outputs_that_the_caller_holds_are_never_written_again() {
    let session = session("x: f32[1]", "y = Neg(x); return y", &["Neg"]);
    let held = [1., 2., 3., 4.].map(|x| session.run(&[("x", floats(&[x]))]).unwrap().remove(0).1);
    assert_eq!(held, [-1., -2., -3., -4.].map(|y| floats(&[y])));
}

#[test]
fn threads_that_share_a_session_get_their_own_answers() {
    let body = "a = Neg(x); b = Abs(a); c = Add(b, x); y = Neg(c); return y";
    let session = &session("x: f32[n]", body, &["Neg"]);
    std::thread::scope(|scope| {
        for thread in 1..=8 {
            scope.spawn(move || {
                for len in (0..200).map(|turn| 1 + (turn * thread) % 70) {
                    let outputs = run(session, &[("x", floats(&vec![thread as f32; len]))]);
                    assert_eq!(outputs, [vec![-2. * thread as f64; len]]);
                }
            });
        }
    });
}
