//! The tutorial's backend links OpenBLAS and a library of its own, and travels with it.

use std::fs;

use tenon_tests::{Sandbox, failure, printed, repository, zoo_model};

/// A sandbox in which the tutorial's project `blas` is built.
fn built() -> Sandbox {
    let sandbox = Sandbox::default();
    let source = repository().join("examples/blas");
    printed(&mut sandbox.shell(&format!(
        "set -e; tenon plugin new blas --kind backend --language c++; cp -r '{}/.' blas
         c++ -O2 -shared -fPIC blas/kernels/bias.cpp -o blas/kernels/libblas_kernels.so
         CXXFLAGS=-Werror tenon plugin build blas",
        source.display()
    )));
    sandbox
}

#[test]
#[ignore = "needs OpenBLAS and the zoo: run scripts/test"]
fn it_runs_minilm_beside_cpu_once_it_is_installed() {
    let (author, user) = (built(), Sandbox::default());
    assert!(fs::read_to_string(author.path("blas/src/backend.cpp")).unwrap().lines().count() < 200);
    printed(author.tenon().args(["plugin", "pack", "blas"]));
    let install =
        || printed(user.tenon().args(["plugin", "install"]).arg(author.path("blas.pack")));
    assert!(!install().contains("replaces"));
    assert!(install().contains("it replaces blas 0.1.0"));
    drop(author);

    for more in [&[][..], &["--isolate"]] {
        let tenon = |command| {
            let mut tenon = user.tenon();
            tenon.current_dir(zoo_model("minilm")).args([
                command,
                "model.onnx",
                "--inputs=inputs.npz",
            ]);
            tenon.args(["--backends=blas,cpu", "--strict"]).args(more);
            tenon
        };
        let report = printed(tenon("explain").arg("--all"));
        assert!(
            report.matches("blas.matmul_bias").count() >= 12 && report.contains("cpu: "),
            "{report}"
        );
        printed(tenon("verify").arg("--expected=expected.npz"));
    }
}

#[test]
#[ignore = "needs OpenBLAS: run scripts/test"]
fn pack_refuses_a_library_that_would_not_load_elsewhere() {
    let sandbox = built();
    let manifest = fs::read_to_string(sandbox.path("blas/plugin.toml")).unwrap();
    for (files, expected) in [
        ("", "needs kernels/libblas_kernels.so, which is not listed"),
        ("\"../secret\"", "is not a path inside the plugin's folder"),
        ("\"kernels/libblas_kernels.so\", \"gone.txt\"", "gone.txt"),
    ] {
        sandbox
            .write("blas/plugin.toml", manifest.replace("\"kernels/libblas_kernels.so\"", files));
        for flags in [&[][..], &["--wheel"]] {
            let error = failure(sandbox.tenon().args(["plugin", "pack", "blas"]).args(flags));
            assert!(error.contains(expected), "{error}");
        }
    }
    assert!(!sandbox.path("blas.pack").exists());
}

#[test]
fn listed_files_go_into_emitted_projects() {
    let sandbox = tenon_tests::with_project("tests/c/vendor");
    let manifest = fs::read_to_string(sandbox.path("plugins/it/plugin.toml")).unwrap();
    sandbox.write(
        "plugins/it/plugin.toml",
        manifest.replace("[backend]", "files = ['data/table.bin']\n[backend]"),
    );
    sandbox.write("plugins/it/data/table.bin", "tuned");
    sandbox.write("m.txt", super::RELU);
    printed(sandbox.tenon().args(["emit", "m.txt", "--backend=vendor", "--out=project"]));
    assert_eq!(fs::read(sandbox.path("project/data/table.bin")).unwrap(), b"tuned");
}

#[test]
fn mistakes_in_a_plugin_folder_are_named() {
    let sandbox = Sandbox::default();
    let manifest = tenon_tests::example_manifest("acme", "");
    sandbox.write("plugins/libalone.so", "");
    sandbox.write("plugins/deep/acme.toml", &manifest);
    let listed = printed(&mut sandbox.shell("tenon plugin list 2>&1"));
    assert!(
        listed.contains("libalone.so is not used") && listed.contains("deep/acme.toml is not read"),
        "{listed}"
    );
    let error = failure(sandbox.tenon().args(["plugin", "check", "plugins/libalone.so"]));
    assert!(error.contains("manifest"), "{error}");

    sandbox.write("short.toml", manifest.replace("1.0.0", "0.1"));
    assert!(
        failure(sandbox.tenon().args(["plugin", "check", "short.toml"]))
            .contains("such as \"0.1.0\"")
    );

    sandbox.write(
        "plugins/acme.toml",
        tenon_tests::example_manifest("acme", "[backend]\ndefault = true"),
    );
    sandbox.write("plugins/libtenon_example_backend.so", "no library");
    sandbox.write("m.txt", super::RELU);
    let run = sandbox.tenon().args(["verify", "m.txt"]).assert().success();
    let warnings = String::from_utf8_lossy(&run.get_output().stderr);
    assert_eq!(warnings.matches("going on without it").count(), 1, "{warnings}");
}
