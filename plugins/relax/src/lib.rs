//! The Relax backend: writes a region for Apache TVM's block builder, and runs it in a worker.

mod custom;
mod ops;

use tenon_kit::python::{Constant, Framework, PythonBackend, literal, type_name};
use tenon_plugin_api::export_backend;

static RELAX: Framework = Framework {
    title: "Apache TVM",
    module: "tvm",
    thread_variables: &["TVM_NUM_THREADS"],
    // Threads that are pinned, or that spin while idle, would starve the host's other regions.
    environment: &[("TVM_BIND_THREADS", "0"), ("TVM_THREAD_POOL_SPIN_COUNT", "5000")],
    requirements: include_str!("../templates/requirements.txt"),
    usage: include_str!("../templates/usage.md"),
    template: concat!(
        include_str!("../templates/model.py.jinja"),
        "\n\n",
        include_str!("../templates/compile.py.jinja")
    ),
    functions: include_str!("../templates/relax_functions.py"),
    reserved: "builder emit inputs op pack_attributes relax result shapes te tirx tvm weights",
    depths: (1, 3),
    is_eager: false,
    assignment: "$0 = emit($1)",
    dtype: "\"$0\"",
    size: "$0.shape[$1]",
    reshape: "op.reshape($0, $1)",
    assert_shape: Some("with_shape($0, $1)"),
    transpose: "op.permute_dims($0, $1)",
    container: None,
    declare,
    check: ops::check_tensors,
    custom: Some(custom::SUPPORT),
};

export_backend!(|config, host| PythonBackend::new(&RELAX, config, &host));

/// Weights are parameters of the function, so the compiled library does not depend on them.
fn declare(constant: &Constant) -> (String, String) {
    let (key, dtype, shape) = (constant.key, type_name(constant.dtype), literal(constant.shape));
    (format!("(\"{key}\", \"{dtype}\", {shape}),"), format!("weights[\"{key}\"]"))
}
