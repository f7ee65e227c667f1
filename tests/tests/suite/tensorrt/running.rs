//! Running on the simulated GPU: the engine cache, the options, memory, streams and failures.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::{fs, ptr};

use tenon_manager::{Home, Need, Registry, Services};
use tenon_plugin_api::abi::{DLDevice, DLTensor, RunArgs};
use tenon_plugin_api::{DType, ops};
use tenon_tests::simulator::{Gpu, HOME, alone, in_home, stderr};
use tenon_tests::{Case, RegionBuilder, Sandbox, failure, printed, repository, tenon_binary};

fn scaled_by(factor: f32) -> Case {
    Case::new("x[4]", &format!("k: f32[] = {factor}; a = Mul(x, k); y = Exp(a); return y"))
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn an_engine_is_built_again_only_if_what_it_depends_on_changes() {
    let gpu = Gpu::default();
    let builds = |case: &Case, arguments: &[&str], variables: &[(&str, &str)]| {
        gpu.run(case, arguments, variables);
        gpu.events("build").concat()
    };
    let case = scaled_by(2.0);
    assert!(builds(&case, &[], &[]).starts_with("build tf32=0 level=3"));
    assert_eq!(builds(&case, &[], &[]), "");
    assert_ne!(builds(&scaled_by(3.0), &[], &[]), "");
    assert_ne!(builds(&case, &[], &[("SIMULATOR_GPU", "another")]), "");
    let options = ["precision=tf32", "opt_level=1", "workspace_mib=2"];
    let options = options.map(|option| format!("--option=tensorrt.{option}"));
    let built = builds(&case, &options.each_ref().map(String::as_str), &[]);
    assert_eq!(built, "build tf32=1 level=1 workspace=2097152 sm_86");
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn an_engine_is_kept_with_its_kernels_and_is_rebuilt_if_damaged_or_stale() {
    let (gpu, case) = (Gpu::default(), scaled_by(2.0));
    let counts = || ["build", "compile kernels"].map(|kind| gpu.events(kind).len());
    gpu.run(&case, &[], &[]);
    assert_eq!(counts(), [1, 1]);
    let mut engines = fs::read_dir(gpu.0.path("cache/.compiled/tensorrt")).unwrap();
    let path = engines.next().unwrap().unwrap().path();
    let mut flipped = fs::read(&path).unwrap();
    flipped[1000] ^= 1;
    for contents in [&flipped[..200], &[], &flipped] {
        fs::write(&path, contents).unwrap();
        gpu.run(&case, &["--strict"], &[]);
        assert_eq!(counts(), [1, 1]);
    }
    let said = gpu.run(&case, &["--strict"], &[("SIMULATOR_FAULT", "stale")]);
    assert!(said.contains("cannot load the engine\n  TensorRT: "), "{said}");
    assert_eq!(counts(), [1, 1]);
    assert_eq!((gpu.run(&case, &[], &[]), counts()), (String::new(), [0, 0]));
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn an_engine_is_for_the_chosen_gpu_unless_rtx_does_not_support_it() {
    let (gpu, case) = (Gpu::default(), scaled_by(2.0));
    gpu.run(&case, &["--strict", "--option=tensorrt.device=1"], &[("SIMULATOR_CAPABILITY", "75")]);
    assert!(gpu.events("build")[0].ends_with(" sm_75"));
    assert_eq!(gpu.events("context"), ["context on 1"]);

    let said = failure(gpu.command("run", &case).arg("--option=tensorrt.device=2"));
    assert!(said.contains("`device` is 2, and CUDA's last GPU is 1"), "{said}");
    let said = failure(gpu.command("run", &case).env("SIMULATOR_CAPABILITY", "90"));
    assert!(said.contains("does not support compute capability 9.0"), "{said}");
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn it_is_used_only_when_it_is_named() {
    let model = Sandbox::default();
    let mut run = in_home(tenon_binary(), &HOME);
    let report = printed(run.arg("run").arg(model.write("model.txt", scaled_by(2.0).text)));
    assert!(report.starts_with("cpu: "), "{report}");
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn a_failed_build_or_context_quotes_tensorrt_and_falls_back() {
    let (gpu, case) = (Gpu::default(), scaled_by(2.0));
    for (fault, step, cause) in [
        ("build", "cannot build the engine", "one output"),
        ("context", "cannot prepare the engine", "out of memory"),
    ] {
        let warning = gpu.run(&case, &[], &[("SIMULATOR_FAULT", fault)]);
        let mut strict = gpu.command("run", &case);
        let error = stderr(&strict.arg("--strict").env("SIMULATOR_FAULT", fault).assert().code(1));
        for said in [warning, error] {
            assert!(said.contains(step) && said.contains(cause), "{said}");
        }
    }
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn buffers_are_reused_and_only_the_edge_is_copied() {
    let gpu = Gpu::default();
    gpu.command("bench", &scaled_by(2.0)).arg("--seconds=0.1").assert().success();
    let runs = gpu.events("run").len();
    assert!(runs > 1);
    // The arena, the input and the result.
    assert_eq!((gpu.events("allocate").len(), gpu.events("copy").len()), (3, 2 * runs));
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn neighbouring_engines_share_tensors_on_the_gpu() {
    let (gpu, case) =
        (Gpu::default(), Case::new("x[2,3]", "a = Neg(x); b = Exp(a); y = Add(a, b); return y"));
    gpu.run(&case, &["--strict", "--disable-pass=merge-regions"], &[]);
    assert_eq!((gpu.events("run").len(), gpu.events("copy").len()), (3, 2));
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn tensors_on_the_engines_gpu_are_used_on_the_callers_stream_and_in_place_if_aligned() {
    let Some(home) = alone() else {
        let gpu = Gpu::default();
        gpu.run_test_alone("");
        // Only the two tensors that are not aligned are copied.
        return assert_eq!((gpu.events("run").len(), gpu.events("copy").len()), (2, 2));
    };
    let mut region = RegionBuilder::default();
    let x = region.input(&[2]);
    region.node(ops::Neg, &[x], &[2]);
    let registry = Registry::search(&[repository().join("manifests")], &Home::at(&home));
    let backends = registry.backends(Some(&["tensorrt".into()]), &[], &Services::new(1), Need::Run);
    let executable = backends.unwrap()[0].compile(&region.graph).unwrap();

    // SAFETY: the simulator declares these functions so, and its GPU memory is main memory.
    unsafe {
        let path = home.join("runtimes/tensorrt/cuda/lib/libcudart.so");
        let simulator = libloading::Library::new(path).unwrap();
        let allocate =
            simulator.get::<extern "C" fn(&mut *mut c_void, usize)>("cudaMalloc").unwrap();
        let last_stream =
            simulator.get::<extern "C" fn() -> usize>("simulator_last_stream").unwrap();
        let run = |device_id, byte_offset: u64| {
            let [input, output] = [(); 2].map(|()| {
                let (mut data, device) = (ptr::null_mut(), DLDevice { device_type: 2, device_id });
                allocate(&mut data, 16);
                let dtype = DType::F32.into();
                [DLTensor { data, device, ndim: 1, dtype, shape: &2, strides: &1, byte_offset }]
            });
            let elements =
                |it: &DLTensor| it.data.byte_add(byte_offset as usize).cast::<[f32; 2]>();
            elements(&input[0]).write([1.0, -2.0]);
            let args = RunArgs {
                context: &executable.create_context().unwrap(),
                inputs: input[..].into(),
                outputs: output[..].into(),
                scratch: ptr::dangling_mut(),
                stream: ptr::without_provenance_mut(64),
            };
            executable.run(&args).map(|()| (elements(&output[0]).read(), last_stream()))
        };
        assert_eq!([run(0, 0).unwrap(), run(0, 4).unwrap()], [([-1.0, 2.0], 64); 2]);
        let error = run(1, 0).unwrap_err().to_string();
        assert!(error.contains("is on GPU 1, and the engine on GPU 0"), "{error}");
    }
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn sixteen_bits_lose_digits_but_not_range() {
    // A query that is masked whole, and a constant and a square that overflow f16.
    let case = Case::new(
        "x[1,2,4,4] mask[1,2,4,4] q[1,2,4,4] W[2,2,1,1] B[2] G[4] P[4,4]",
        "c = Conv(x, W, B); r = Relu(c); a = Attention(q, r, c, mask); m = MatMul(a, P)
         big: f32[] = 1e6; s = Mul(m, big); y = RMSNormalization(s, G); return y",
    );
    let (gpu, case) =
        (Gpu::default(), case.starting_with(1, &[f32::MIN; 6]).starting_with(2, &[0.0; 4]));
    for (precision, loose, tight) in [("f16", "1e-2", "1e-5"), ("bf16", "5e-2", "1e-3")] {
        for (tolerance, code) in [(loose, 0), (tight, 1)] {
            let mut verify = gpu.command("verify", &case);
            verify.arg(format!("--option=tensorrt.precision={precision}"));
            verify.args(["--strict", "--tolerance", tolerance]).assert().code(code);
        }
    }
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn nan_wins_and_equal_elements_keep_their_order() {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let rows = [
        [1.0, 2.0, 1.0, 2.0, 1.0, 0.0, 1.0],
        [inf, 0.0, nan, inf, nan, -inf, 0.0],
        [nan, nan, inf, nan, -0.0, 0.0, nan],
    ];
    let case = Case::new(
        "x[3,7] z[3,7]",
        "k: i64[1] = 4; axis: i64[1] = 1; low: f32[] = 0.5; a = Max(x, z); b = Min(z, x)
         c = ReduceMax(x, axis); d = ReduceMin(x, axis); e = ArgMax(x, axis=1); f = Clip(x, low)
         g, h = TopK(x, k); i, j = TopK(x, k, largest=0); flags = Greater(z, low)
         whole = Cast(flags, to=6); l, m = TopK(whole, k); return a, b, c, d, e, f, g, h, i, j, l, m",
    );
    Gpu::default().run(&case.starting_with(0, rows.as_flattened()), &["--strict"], &[]);
}
