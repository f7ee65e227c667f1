//! A range of sizes is planned once, from the first run, and no size in or out of it is wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tenon_ir::Graph;
use tenon_manager::{Need, Services};
use tenon_passes::Instrument;
use tenon_runtime::SessionOptions;
use tenon_tests::{Case, Sandbox, bundled_registry, failure, printed};

#[derive(Default)]
struct Plans(AtomicUsize);

impl Instrument for Plans {
    fn after_pass(&self, pass: &str, _: &Graph, _: Duration) {
        self.0.fetch_add((pass == "recognize").into(), Ordering::Relaxed);
    }
}

fn case(body: &str, length: usize) -> Case {
    let shape = format!("[1,2,{length},3]");
    let mut case = Case::new(&format!("W[2,2,3,3] x{shape}"), body);
    case.text = case.text.replacen(&shape, "[1,2,length,3]", 1);
    case
}

/// Checks a body on `cpu` at each length, with a range of 1 to 12, and counts the plans.
fn plans_for(body: &str, lengths: &[usize]) -> usize {
    let (mut options, plans) = (SessionOptions::default(), Arc::new(Plans::default()));
    let cpu = bundled_registry().backends(Some(&["cpu".into()]), &[], &Services::new(1), Need::Run);
    options.policy.backends = cpu.unwrap();
    options.passes.ranges.insert("length".into(), 1..=12);
    options.passes.instruments.push(plans.clone());
    let session = case(body, 1).session(options);
    for case in lengths.iter().map(|&length| case(body, length)) {
        case.assert_right(&session.run(&case.inputs).unwrap());
    }
    plans.0.load(Ordering::Relaxed)
}

#[test]
fn one_plan_serves_the_range_and_another_what_lies_beyond() {
    let body = "c = Conv(x, W, pads=[1,1,1,1]); y = Softmax(c, axis=2); return y";
    assert_eq!(plans_for(body, &[1, 12, 5, 2, 1]), 1);
    assert_eq!(plans_for(body, &[5, 13, 40, 1]), 2);
}

#[test]
fn a_plan_that_holds_only_at_the_end_of_the_range_serves_no_other_size() {
    for body in [
        "y = Hardmax(x, axis=2); return y",
        "y = Squeeze(x); return y",
        "y = Conv(x, W, strides=[2,2], auto_pad=\"SAME_UPPER\"); return y",
        "y = LRN(x, size=3); return y",
    ] {
        plans_for(body, &[5, 1, 12, 4, 5, 13]);
    }
}

#[test]
fn the_command_checks_a_range_and_takes_its_end_for_random_data() {
    let sandbox = Sandbox::default();
    let model = sandbox.write("model.txt", case("y = Relu(x); return y", 1).text);
    let run = |flags: &str| {
        let mut tenon = sandbox.tenon();
        tenon.arg("run").arg(&model).args(flags.split(' '));
        tenon
    };
    assert!(printed(&mut run("--size=length=2..9")).contains("f32[1, 2, 9, 3]"));
    for (flags, reason) in [
        ("--size=width=1..9", "no dimension `width`: they name `length`"),
        ("--size=length=0..9", "`length` cannot be 0..9"),
        ("--size=length=9..2", "`length` cannot be 9..2"),
        ("--size=length=2..9 --shape=x=1x2x10x3", "`length` is 10 in input `x`"),
    ] {
        let said = failure(&mut run(flags));
        assert!(said.contains(reason), "{said}");
    }
}
