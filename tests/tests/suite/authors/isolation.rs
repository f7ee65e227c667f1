//! An isolated plugin gives the same answers, and its crash is only an error.

use std::path::Path;
use std::time::Duration;

use tenon::{DType, Tensor, TensorType};
use tenon_formats::{open_model_with, read_npz};
use tenon_manager::{CallErrorKind, Isolate, Need, Services};
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{Sandbox, custom_text, failure, printed, tenon, with_mix, zoo_model};

use super::RELU;

#[test]
fn a_backend_that_crashes_hangs_or_babbles_is_an_error_that_names_it() {
    let sandbox = Sandbox::with_faulty();
    let model = sandbox.write("relu.txt", RELU);
    let x = [("x", Tensor::new([4], &[-1f32, 2., -3., 4.]).unwrap())];
    let run = |call: &str, fault: &str| {
        let timeout = (fault == "hang").then_some(Duration::from_secs(1));
        let registry = sandbox.registry().isolate(Isolate { timeout, watch_memory: false });
        let chosen = [format!("faulty.call={call}"), format!("faulty.fault={fault}")];
        let mut options = SessionOptions::default();
        options.policy.strict = true;
        options.policy.backends =
            registry.backends(Some(&["faulty".into()]), &chosen, &Services::new(1), Need::Run)?;
        Session::open(&model, options)?.run(&x)
    };
    for (fault, expected) in [
        ("segfault", "died (signal: 11"),
        ("abort", "died (signal: 6"),
        ("hang", "hung: no answer in 1 s"),
        ("babble", "answered nonsense"),
    ] {
        for call in ["create", "check", "run"] {
            let error = run(call, fault).unwrap_err().to_string();
            assert!(error.contains("`faulty`") && error.contains(expected), "{error}");
        }
    }
    assert_eq!(run("none", "panic").unwrap()[0].1.to_vec::<f32>().unwrap(), [0., 2., 0., 4.]);
}

#[test]
fn an_operator_that_crashes_works_again_in_the_next_run() {
    let sandbox = with_mix("", "", "if (x[0] < 0) abort()", "");
    let manifest = std::fs::read_to_string(sandbox.path("plugins/mix.toml")).unwrap();
    sandbox.write("plugins/mix.toml", manifest.replace("abi = '1'", "abi = '1'\nisolate = true"));
    let model =
        sandbox.write("m.txt", custom_text("x: f32[2]", "y = @Mix(x, x) from node; return y"));
    let graph = open_model_with(model, &sandbox.registry()).unwrap();
    let session = Session::new(graph, SessionOptions::default()).unwrap();
    let run = |first: f32| session.run(&[("x", Tensor::new([2], &[first, 2.]).unwrap())]);
    let error = run(-1.).unwrap_err().to_string();
    assert!(["`node`", "plugin `mix`", "died"].iter().all(|it| error.contains(it)), "{error}");
    assert_eq!(run(1.).unwrap()[0].1.to_vec::<f32>().unwrap(), [2., 4.]);
}

#[test]
fn a_refusal_is_told_from_a_crash_whatever_its_words() {
    let by_rank = r#"switch (c->inputs[0].rank) {
        case 1: __builtin_strcpy(c->message, "its process died, or it panicked: no"); return 1;
        case 2: abort();
        case 3: __builtin_strcpy(c->message, "panicked: as the Rust SDK reports it"); return 1;
    }"#;
    let sandbox = with_mix(by_rank, "", "", "");
    let registry = sandbox.registry().isolate(Isolate::default());
    let operators = registry.find("mix").unwrap().operators().unwrap();
    let instance = operators[0].with(&Default::default()).unwrap();
    let kinds = [1, 2, 3].map(|rank| {
        let ty = TensorType::new(DType::F32, vec![2; rank]);
        instance.infer_outputs(&[&ty, &ty]).unwrap_err().kind
    });
    assert_eq!(kinds, [CallErrorKind::Refused, CallErrorKind::Died, CallErrorKind::Panicked]);
}

/// An operator that fills as much scratch memory and as many output elements as the files
/// `scratch` and `length` in the folder `SIZES` say at the time of each call.
const FILLER: &str = r#"
#include <stdio.h>
#include <string.h>
#include "mix.h"
static long number_in(const char *path) {
    long number = 0;
    FILE *file = fopen(path, "r");
    fscanf(file, "%ld", &number);
    fclose(file);
    return number;
}
static int32_t infer(TenonCall *c) {
    c->outputs[0].shape[0] = number_in(SIZES "/length");
    return 0;
}
static int32_t scratch(TenonCall *c) {
    c->scratch_bytes = number_in(SIZES "/scratch");
    return 0;
}
static int32_t compute(TenonCall *c) {
    memset(c->scratch, 1, number_in(SIZES "/scratch"));
    long length = number_in(SIZES "/length");
    for (long i = 0; i < length; i++) ((float *)c->outputs[0].data)[i] = 7;
    return 0;
}
MIX_EXPORT(.infer_outputs = infer, .compute = compute, .infer_scratch = scratch)
"#;

#[test]
fn an_operator_never_computes_in_less_memory_than_it_asks_for() {
    let sandbox = with_mix("", "", "", "");
    sandbox.write("mix.cpp", format!("#define SIZES {:?}{FILLER}", sandbox.path("")));
    let mut compiler = sandbox.command(Path::new("c++"));
    compiler.args(["-shared", "-fPIC", "mix.cpp", "-o", "plugins/libmix.so"]).assert().success();
    let ask_for = |scratch: usize, length: usize| {
        sandbox.write("scratch", scratch.to_string());
        sandbox.write("length", length.to_string());
    };
    ask_for(16, 2);
    let model = sandbox.write("m.txt", custom_text("x: f32[2]", "y = @Mix(x, x); return y"));
    let graph = open_model_with(model, &sandbox.registry().isolate(Isolate::default())).unwrap();
    let session = Session::new(graph, SessionOptions::default()).unwrap();
    let run = || match session.run(&[("x", Tensor::new([2], &[1f32, 2.]).unwrap())]) {
        Ok(outputs) => Ok(outputs[0].1.to_vec::<f32>().unwrap()),
        Err(error) => Err(error.to_string()),
    };
    assert_eq!(run(), Ok(vec![7., 7.]));

    // The host goes on giving the sizes in its plan.
    for (scratch, length, expected) in [
        (24, 2, "it needs 24 bytes of scratch memory, not 16"),
        (16, 3, "it needs output 0 to be f32[3], not f32[2]"),
    ] {
        ask_for(scratch, length);
        let error = run().unwrap_err();
        assert!(error.contains("plugin `mix`") && error.contains(expected), "{error}");
    }
    ask_for(16, 2);
    assert_eq!(run(), Ok(vec![7., 7.]));
}

#[test]
fn the_flag_turns_a_crash_into_status_1() {
    let sandbox = Sandbox::with_faulty();
    sandbox.write("relu.txt", RELU);
    let options =
        ["--backends=faulty", "--option=faulty.call=run", "--option=faulty.fault=segfault"];
    let error = failure(sandbox.tenon().args(["run", "relu.txt", "--isolate"]).args(options));
    assert!(error.contains("backend `faulty` failed in `run`"), "{error}");
}

#[test]
#[ignore = "needs the zoo and oneDNN: run scripts/test"]
fn resnet50_is_right_on_an_isolated_dnnl() {
    let (sandbox, folder) = (Sandbox::default(), zoo_model("resnet50"));
    let mut command = tenon();
    command.current_dir(&folder).args(["run", "model.onnx", "--inputs=inputs.npz", "--isolate"]);
    printed(command.args(["--backends=dnnl", "--strict", "--outputs"]).arg(sandbox.path("y.npz")));
    let [got, expected] =
        [sandbox.path("y.npz"), folder.join("expected.npz")].map(|it| read_npz(it).unwrap());
    assert!(tenon_tools::compare(&got[0].1, &expected[0].1).is_within(None));
}
