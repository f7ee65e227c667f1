//! Runs that overlap with the planning of another.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use tenon_ir::Graph;
use tenon_passes::Instrument;
use tenon_runtime::Session;
use tenon_tests::model;

use super::{floats, options, run};

/// How long a held plan waits to be let go. Only a test that fails takes this long.
const PATIENCE: Duration = Duration::from_secs(60);
/// The length whose plans are held.
const HELD: usize = 7;

/// Holds each plan for [`HELD`] elements until it is told whether to go on or to panic.
struct Gate {
    reached: Sender<()>,
    verdicts: Mutex<Receiver<bool>>,
    held: AtomicUsize,
}

impl Instrument for Gate {
    fn after_pass(&self, pass: &str, graph: &Graph, _: Duration) {
        if pass == "partition" && graph.ty(graph.inputs[0]).shape == [HELD] {
            self.held.fetch_add(1, Ordering::Relaxed);
            self.reached.send(()).unwrap();
            let verdict = self.verdicts.lock().unwrap().recv_timeout(PATIENCE);
            assert!(verdict.expect("the other runs have waited for this plan"), "told to panic");
        }
    }
}

struct Gated {
    session: Session,
    gate: Arc<Gate>,
}

impl Gated {
    /// The session, word of each held plan, and the way to let one go.
    fn new() -> (Self, Receiver<()>, Sender<bool>) {
        let ((reached, is_held), (verdict, verdicts)) = (mpsc::channel(), mpsc::channel());
        let gate = Arc::new(Gate { reached, verdicts: Mutex::new(verdicts), held: 0.into() });
        let mut options = options(&["Neg"]);
        options.passes.instruments.push(gate.clone());
        let session = Session::new(model("x: f32[n]", "y = Neg(x); return y"), options).unwrap();
        (Self { session, gate }, is_held, verdict)
    }

    fn assert_negates(&self, len: usize) {
        assert_eq!(run(&self.session, &[("x", floats(&vec![2.; len]))]), [vec![-2.; len]]);
    }
}

#[test]
fn no_run_waits_for_the_plan_of_another_shape() {
    let (gated, is_held, verdict) = Gated::new();
    gated.assert_negates(1);
    thread::scope(|scope| {
        scope.spawn(|| gated.assert_negates(HELD));
        is_held.recv().unwrap();
        gated.assert_negates(1);
        gated.assert_negates(2);
        verdict.send(true).unwrap();
    });
}

#[test]
fn runs_that_need_the_same_plan_make_it_once() {
    let ((gated, is_held, verdict), start) = (Gated::new(), Barrier::new(8));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                start.wait();
                gated.assert_negates(HELD);
            });
        }
        is_held.recv().unwrap();
        // The others have time to arrive while the plan is unfinished.
        thread::sleep(Duration::from_millis(50));
        (0..8).for_each(|_| verdict.send(true).unwrap());
    });
    assert_eq!(gated.gate.held.load(Ordering::Relaxed), 1);
}

#[test]
fn a_run_makes_the_plan_itself_if_the_one_that_it_waits_for_panics() {
    let (gated, is_held, verdict) = Gated::new();
    thread::scope(|scope| {
        let first = scope.spawn(|| gated.assert_negates(HELD));
        is_held.recv().unwrap();
        scope.spawn(|| gated.assert_negates(HELD));
        thread::sleep(Duration::from_millis(50));
        [false, true].into_iter().for_each(|go_on| verdict.send(go_on).unwrap());
        assert!(first.join().is_err());
    });
    assert_eq!(gated.gate.held.load(Ordering::Relaxed), 2);
}
