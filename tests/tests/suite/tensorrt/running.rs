//! Running on the simulated GPU: the engine cache, the options, memory, streams and failures.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::{fs, ptr};

use tenon_manager::{Home, Need, Registry, Services};
use tenon_plugin_api::abi::{DLDevice, DLTensor, RunArgs};
use tenon_plugin_api::{DType, ops};
use tenon_tests::simulator::{Gpu, HOME, stderr};
use tenon_tests::{Case, RegionBuilder, repository};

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
    assert_eq!(built, "build tf32=1 level=1 workspace=2097152");
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn a_damaged_or_stale_engine_is_reported_and_rebuilt() {
    let (gpu, case) = (Gpu::default(), scaled_by(2.0));
    gpu.run(&case, &[], &[]);
    let mut engines = fs::read_dir(gpu.0.path("cache/tensorrt/engines")).unwrap();
    let path = engines.next().unwrap().unwrap().path();
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for (contents, fault, message) in [
        (&whole[..200], "", "it is damaged: cannot load the engine\n  TensorRT: "),
        (&[0xff; 4000], "", "it is damaged: cannot load the engine\n  TensorRT: "),
        (&[], "", "it is damaged"),
        (&flipped, "", "it is damaged: its checksum is wrong"),
        (&whole, "stale", "it is stale: cannot load the engine\n  TensorRT: "),
    ] {
        fs::write(&path, contents).unwrap();
        let said = gpu.run(&case, &["--strict"], &[("SIMULATOR_FAULT", fault)]);
        assert!(said.contains(&format!("rebuilding {}: {message}", path.display())), "{said}");
        assert_eq!(gpu.events("build").len(), 1);
    }
    assert_eq!(gpu.run(&case, &[], &[]), "");
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn a_failed_build_quotes_tensorrt_and_falls_back() {
    let (gpu, case) = (Gpu::default(), scaled_by(2.0));
    let warning = gpu.run(&case, &[], &[("SIMULATOR_FAULT", "build")]);
    let mut strict = gpu.command("run", &case);
    let error = stderr(&strict.arg("--strict").env("SIMULATOR_FAULT", "build").assert().code(1));
    for said in [warning, error] {
        assert!(said.contains("cannot build the engine") && said.contains("one output"), "{said}");
    }
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn buffers_are_reused_and_only_the_edge_is_copied() {
    let gpu = Gpu::default();
    gpu.command("bench", &scaled_by(2.0)).arg("--seconds=0.1").assert().success();
    let runs = gpu.events("run").len();
    assert!(runs > 1);
    assert_eq!((gpu.events("allocate").len(), gpu.events("copy").len()), (2, 2 * runs));
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn tensors_on_the_gpu_are_used_in_place_on_the_callers_stream() {
    // Other tests load the real TensorRT, and one process cannot hold the simulator too.
    let Some(home) = std::env::var_os("TENON_TEST_SIMULATOR").map(std::path::PathBuf::from) else {
        let mut alone = assert_cmd::Command::new(std::env::current_exe().unwrap());
        alone.args(["--include-ignored", "tensors_on_the_gpu"]).env("TENON_TEST_SIMULATOR", &*HOME);
        return assert!(tenon_tests::printed(&mut alone).contains("1 passed"));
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
        let [input, output] = [(); 2].map(|()| {
            let (mut data, device) = (ptr::null_mut(), DLDevice { device_type: 2, device_id: 0 });
            allocate(&mut data, 8);
            let dtype = DType::F32.into();
            [DLTensor { data, device, ndim: 1, dtype, shape: &2, strides: &1, byte_offset: 0 }]
        });
        input[0].data.cast::<[f32; 2]>().write([1.0, -2.0]);
        let args = RunArgs {
            context: &executable.create_context().unwrap(),
            inputs: input[..].into(),
            outputs: output[..].into(),
            scratch: ptr::dangling_mut(),
            stream: ptr::without_provenance_mut(64),
        };
        executable.run(&args).unwrap();
        assert_eq!((output[0].data.cast::<[f32; 2]>().read(), last_stream()), ([-1.0, 2.0], 64));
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
