//! One engine for a range of sizes: in a session, in the cache, in a bundle and in a project.

use std::path::Path;
use std::{fs, thread};

use assert_cmd::Command;
use tenon::{Choices, Session, Tensor};
use tenon_formats::{read_npz, write_npz};
use tenon_tests::simulator::{Gpu, HOME, alone, options, stderr, write_case};
use tenon_tests::{Case, failure, onnx_runtime_outputs, printed, zoo_model};
use tenon_tools::compare;

use super::editions::{headers, strict_compiler};

/// Bodies for `x[batch, 4, length, 6]`. Between them they use each lowering that reads a size.
const BODIES: [&str; 5] = [
    "s: i64[3] = [0, -1, 12]; r = Reshape(x, s); one: i64[1] = 1; axis: i64[1] = 2
     mean = ReduceMean(x, axis); shape = Shape(x); e = Expand(mean, shape)
     j = Concat(x, e, x, axis=2); end: i64[1] = -1; c = Slice(j, one, end, axis)
     last = Slice(j, end, Far, axis); a, b, d = Split(j, axis=2, num_outputs=3)
     pads: i64[8] = [0,0,2,0,0,0,1,1]; p = Pad(x, pads, mode=\"edge\"); z = Pad(x, pads)
     twice: i64[4] = [2,1,2,1]; t = Tile(x, twice); return r, c, last, b, p, z, t",
    "c = Conv(x, W, B, pads=[1,1,1,1]); u = ConvTranspose(c, W, B, strides=[2,2], output_padding=[1,0])
     p = MaxPool(u, kernel_shape=[2,2], strides=[2,2]); g = GroupNormalization(p, B, B, num_groups=2)
     scales: f32[4] = [1,1,2,1]; none: f32[0] = []; r = Resize(x, none, scales); return g, r",
    "t = Transpose(x, perm=[0,1,3,2]); s = MatMul(x, t); p = Softmax(s); a = MatMul(p, x)
     n = LayerNormalization(a, G); return n",
    "i = ArgMax(x, axis=2); back: i64[2] = [-1, 0]; g = Gather(x, back, axis=2)
     k: i64[1] = 3; v, j = TopK(x, k); return i, g, v, j",
    "length = Shape(x, start=2, end=3); scalar = Squeeze(length); zero: i64[] = 0; one: i64[] = 1
     places = Range(zero, scalar, one); f = Cast(places, to=1); axis: i64[1] = 1
     column = Unsqueeze(f, axis); y = Add(x, column); return y, length",
];

/// A graph whose first and third axes are free, with an input of these sizes.
fn case(body: &str, [batch, length]: [usize; 2]) -> Case {
    let shape = format!("[{batch},4,{length},6]");
    let body = format!("Far: i64[1] = 99999; {body}");
    let mut case = Case::new(&format!("W[4,4,3,3] B[4] G[6] x{shape}"), &body);
    case.text = case.text.replacen(&shape, "[batch,4,length,6]", 1);
    case
}

fn session(home: &Path, body: &str, has_ranges: bool) -> Session {
    let mut choices = Choices::default();
    (choices.backends, choices.options) = (Some(vec!["tensorrt".into()]), options(home).into());
    choices.strict = true;
    if has_ranges {
        choices.ranges = [("batch".into(), 1..=3), ("length".into(), 1..=20)].into();
    }
    Session::load_bytes(case(body, [1, 1]).text.into(), &choices).unwrap()
}

fn check(session: &Session, body: &str, sizes: [usize; 2]) {
    let case = case(body, sizes);
    case.assert_right(&session.run(&case.inputs).unwrap());
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn each_lowering_keeps_its_sizes_free() {
    let Some(home) = alone() else {
        let gpu = Gpu::default();
        let regions = |body| {
            let report = printed(gpu.command("explain", &case(body, [3, 20])).arg("--all"));
            let placed = report.split("at other sizes").next().unwrap();
            placed.lines().filter(|line| line.starts_with("region ")).count()
        };
        let regions: usize = BODIES.into_iter().map(regions).sum();
        gpu.run_test_alone("");
        return assert_eq!(["build", "context"].map(|it| gpu.events(it).len()), [regions; 2]);
    };
    for body in BODIES {
        let session = session(&home, body, true);
        for sizes in [[1, 1], [3, 20], [2, 2], [1, 7], [3, 1]] {
            check(&session, body, sizes);
        }
    }
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn a_size_that_a_layer_needs_as_a_number_gets_its_own_engine() {
    let Some(home) = alone() else {
        let gpu = Gpu::default();
        gpu.run_test_alone("");
        return assert_eq!(gpu.events("build").len(), 3);
    };
    let body = "y = Conv(x, x); return y";
    let session = session(&home, body, true);
    [[2, 3], [3, 20], [1, 5]].into_iter().for_each(|sizes| check(&session, body, sizes));
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn without_a_range_engines_grow_in_steps_and_the_widest_is_kept() {
    let Some(home) = alone() else {
        let gpu = Gpu::default();
        // The first length alone, and then up to 16, 64 and 256.
        for expected in [[4, 0, 4], [0, 2, 0]] {
            gpu.run_test_alone("");
            let [builds, loads, compiles] =
                ["build", "load", "compile kernels"].map(|it| gpu.events(it).len());
            assert_eq!([builds, loads - builds, compiles], expected);
        }
        return;
    };
    let session = session(&home, BODIES[2], false);
    for length in [3, 4, 16, 17, 2, 64, 65, 256, 4, 100] {
        check(&session, BODIES[2], [1, length]);
    }
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn with_no_memory_for_a_range_each_size_gets_an_engine() {
    let Some(home) = alone() else {
        let gpu = Gpu::default();
        gpu.run_test_alone("ranged context");
        return assert_eq!(["no memory", "context"].map(|it| gpu.events(it).len()), [1, 2]);
    };
    let session = session(&home, BODIES[2], true);
    [[1, 3], [2, 5]].into_iter().for_each(|sizes| check(&session, BODIES[2], sizes));
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn with_no_memory_for_more_contexts_runs_take_turns() {
    let Some(home) = alone() else {
        let gpu = Gpu::default();
        gpu.run_test_alone("second context");
        assert!(!gpu.events("no memory").is_empty());
        return assert_eq!(["build", "context", "run"].map(|it| gpu.events(it).len()), [1, 1, 8]);
    };
    let session = &session(&home, BODIES[2], true);
    thread::scope(|scope| {
        for length in 1..=8 {
            scope.spawn(move || check(session, BODIES[2], [2, length]));
        }
    });
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn an_isolated_backends_ranged_engine_is_kept_too() {
    let gpu = Gpu::default();
    for (sizes, builds) in [([1, 9], 1), ([1, 30], 0)] {
        gpu.run(&case(BODIES[2], sizes), &["--strict", "--isolate", "--size=length=1..30"], &[]);
        assert_eq!(gpu.events("build").len(), builds);
    }
}

#[test]
#[ignore = "needs the zoo, TensorRT, g++ and Python: run scripts/test"]
fn a_bundle_holds_one_engine_for_a_transformer_at_all_sizes() {
    let (maker, user, model) = (Gpu::default(), Gpu::default(), zoo_model("minilm"));
    // The commands take a folder's `model.onnx`, which may be a bundle.
    let (bundle, inputs) = (user.0.path("model.onnx"), user.0.path("inputs.npz"));
    let mut compile = maker.command_on("compile", &model);
    compile.args(["--strict", "--size=batch_size=1..8", "--size=sequence_length=1..256", "-o"]);
    let said = stderr(&compile.arg(&bundle).assert().success());
    assert!(said.contains("an engine for batch_size=1..8, sequence_length=1..256 "), "{said}");
    assert_eq!(maker.events("build").len(), 1);

    for [batch, length] in [[1, 1], [8, 1], [8, 5], [3, 17], [1, 256]] {
        let filled = |element: &dyn Fn(i64) -> i64| {
            let elements = Vec::from_iter((0..(batch * length) as i64).map(element));
            Tensor::new([batch, length], &elements).unwrap()
        };
        let feed = [
            ("input_ids".to_string(), filled(&|place| 1000 + place * 37)),
            ("attention_mask".into(), filled(&|place| i64::from(place % length as i64 % 4 != 3))),
            ("token_type_ids".into(), filled(&|place| place % 2)),
        ];
        write_npz(&inputs, &feed).unwrap();
        let mut run = user.command_on("run", &user.0.path(""));
        printed(run.args(["--strict", "--trust-bundle", "--outputs"]).arg(user.0.path("out.npz")));
        assert_eq!(["build", "compile kernels", "run"].map(|it| user.events(it).len()), [0, 0, 1]);
        let expected = onnx_runtime_outputs(&model.join("model.onnx"), &inputs);
        let difference = compare(&read_npz(user.0.path("out.npz")).unwrap()[0].1, &expected[0].1);
        assert!(difference.is_within(None), "{batch} by {length}: {difference}");
    }
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn an_emitted_engine_takes_its_range_and_refuses_other_sizes() {
    let (gpu, body) = (Gpu::default(), BODIES[4]);
    let (project, outputs) = (gpu.0.path("project"), gpu.0.path("outputs.npz"));
    let folder = write_case(&gpu.0, "case", &case(body, [2, 5]));
    let mut emit = tenon_tests::simulator::on_case(tenon_tests::tenon(), "emit", &folder);
    emit.args(["--backend=tensorrt", "--size=length=1..20", "--out"]).arg(&project);
    let said =
        stderr(&emit.arg("--option=tensorrt.compute_capabilities=7.5,8.9").assert().success());
    assert!(said.contains("`batch` is fixed at 2") && !said.contains("`length`"), "{said}");

    let (main, program) = (project.join("main.cpp"), project.join("model"));
    for edition in ["TRT-Enterprise-11.4", "TRT-Enterprise-10.16"] {
        strict_compiler(&headers(edition)).arg("-fsyntax-only").arg(&main).assert().success();
    }
    let mut compile = strict_compiler(&headers("TRT-RTX-1.7"));
    compile.arg(main).arg(HOME.join("runtimes/tensorrt/tensorrt/lib/libtensorrt_rtx.so"));
    compile.arg("-o").arg(&program).assert().success();
    let model = |verb| {
        let mut model = Command::new(&program);
        model.env("SIMULATOR_TRACE", gpu.0.path("trace")).arg(verb);
        model
    };
    let run = |sizes| {
        let inputs = write_case(&gpu.0, "case", &case(body, sizes)).join("inputs.npz");
        let mut run = model("run");
        run.args([&inputs, &outputs]);
        run
    };
    printed(&mut model("build"));
    assert!(gpu.events("build")[0].ends_with(" sm_75 sm_89"));
    for sizes in [[2, 1], [2, 13], [2, 20]] {
        printed(&mut run(sizes));
        case(body, sizes).assert_right(&read_npz(&outputs).unwrap());
        fs::remove_file(&outputs).unwrap();
    }
    assert_eq!(gpu.events("compile kernels").len(), 1);
    assert!(failure(&mut run([2, 21])).contains("the engine needs length <= 20"));
    assert!(failure(&mut run([3, 5])).contains("has the shape"));
}
