//! `tenon setup` installs once, however many ask, and a failure leaves what was there.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{fs, thread};

use tenon_manager::RuntimeState;
use tenon_tests::{Sandbox, bundled_registry, example_manifest, test_python};

fn declare(sandbox: &Sandbox, runtime: &str) {
    sandbox.write("plugins/acme.toml", example_manifest("acme", &format!("[runtime]\n{runtime}")));
}

fn failure(tenon: &mut assert_cmd::Command) -> String {
    let result = tenon.args(["setup", "acme"]).assert().code(1);
    String::from_utf8_lossy(&result.get_output().stderr).into()
}

#[test]
fn a_plugin_without_packages_needs_nothing() {
    let sandbox = Sandbox::with_faulty();
    let result = sandbox.tenon().args(["setup", "faulty,reference"]).assert();
    result.success().stdout("faulty: needs no runtime\n");
    assert!(!sandbox.path("runtimes").exists());
}

#[test]
fn without_python_it_says_so_and_installs_nothing() {
    let sandbox = Sandbox::default();
    declare(&sandbox, "pip = ['six']");
    let error = failure(sandbox.tenon().env("TENON_PYTHON", "/absent/python"));
    assert!(error.contains("cannot set up `acme`") && error.contains("/absent/python"), "{error}");
    assert!(!sandbox.path("runtimes/acme").exists());
}

#[test]
fn a_gpu_that_the_manifest_lists_gets_its_own_packages() {
    let sandbox = Sandbox::default();
    declare(&sandbox, "pip = ['usual']\n[runtime.for_gpus.'9.0 10.0']\npip = ['special']");
    let program = sandbox.write("bin/nvidia-smi", "#!/bin/sh\necho \"$GPUS\"");
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    for (gpus, package) in [("", "usual"), ("8.6", "usual"), ("8.6\n10.0", "special")] {
        let mut tenon = sandbox.tenon();
        tenon.env("PATH", sandbox.path("bin")).env("GPUS", gpus).env("TENON_PYTHON", "/absent");
        let said = failure(&mut tenon);
        assert!(said.contains(&format!("installing {package}\n")), "{said}");
    }
}

#[test]
fn a_folder_that_it_did_not_make_is_left_alone() {
    let sandbox = Sandbox::default();
    declare(&sandbox, "pip = ['six']");
    let file = sandbox.write("runtimes/acme/mine.txt", "");
    assert!(failure(&mut sandbox.tenon()).contains("did not make this"));
    assert!(file.exists());
}

#[test]
#[ignore = "needs Python and PyPI: run scripts/test"]
fn a_pip_runtime_is_installed_once_and_replaced_whole() {
    let sandbox = Sandbox::default();
    let setup = || {
        let result = sandbox.tenon().args(["setup", "acme"]).assert().success();
        String::from_utf8_lossy(&result.get_output().stdout).contains("already installed")
    };
    let installed = || {
        let mut python = Command::new(sandbox.path("runtimes/acme/bin/python"));
        python.args(["-c", "import six; print(six.__version__, end='')"]).output().unwrap().stdout
    };

    declare(&sandbox, "pip = ['six==1.16.0']");
    let found =
        thread::scope(|scope| [(); 2].map(|()| scope.spawn(setup)).map(|t| t.join().unwrap()));
    assert_ne!(found[0], found[1], "one installs, and the other finds that done");
    assert_eq!(installed(), b"1.16.0");

    declare(&sandbox, "pip = ['six==0.0.0']");
    assert!(failure(&mut sandbox.tenon()).contains("nothing changed"));
    assert_eq!(installed(), b"1.16.0");

    declare(&sandbox, "pip = ['six==1.17.0']");
    assert!(!setup());
    assert_eq!(installed(), b"1.17.0");
    let store = fs::read_dir(sandbox.path("runtimes/.acme")).unwrap();
    assert_eq!(store.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), 1);
}

#[test]
#[ignore = "needs oneDNN and Python: run scripts/test"]
fn a_conda_library_loads_after_the_systems_libstdcxx() {
    let registry = bundled_registry();
    let dnnl = registry.find("dnnl").unwrap();
    assert_eq!(dnnl.runtime_state().unwrap(), RuntimeState::Installed);
    assert!(dnnl.runtime_dir().join("include/dnnl_threadpool.h").is_file());
    let script = "import ctypes, sys; ctypes.CDLL('libstdc++.so.6'); ctypes.CDLL(sys.argv[1])";
    let mut python = assert_cmd::Command::new(test_python());
    python.args(["-c", script]).arg(dnnl.runtime_dir().join("lib/libdnnl.so.3")).assert().success();
}
