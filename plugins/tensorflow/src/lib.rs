//! The TensorFlow backend: writes a region as a `tf.Module` in NHWC, and runs it in a worker.

mod ops;

use tenon_kit::python::{Constant, Framework, PythonBackend};
use tenon_plugin_api::export_backend;

static TENSORFLOW: Framework = Framework {
    title: "TensorFlow",
    module: "tensorflow",
    thread_variables: &["TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"],
    environment: &[("TF_NUM_INTEROP_THREADS", "1"), ("TF_CPP_MIN_LOG_LEVEL", "2")],
    requirements: include_str!("../templates/requirements.txt"),
    usage: include_str!("../templates/usage.md"),
    template: include_str!("../templates/model.py.jinja"),
    functions: include_str!("../templates/tensorflow_functions.py"),
    reserved: "
        load_file load_model name name_scope non_trainable_variables submodules tf
        trainable_variables variables with_name_scope",
    depths: (2, 2),
    is_eager: false,
    assignment: "$0 = $1",
    dtype: "tf.$0",
    size: "tf.shape($0)[$1]",
    reshape: "tf.reshape($0, $1)",
    assert_shape: None,
    transpose: "tf.transpose($0, $1)",
    container: None,
    declare,
    check: ops::check_ranks,
    custom: None,
};

export_backend!(|config, host| PythonBackend::new(&TENSORFLOW, config, &host));

fn declare(constant: &Constant) -> (String, String) {
    let (key, class) = (constant.key, if constant.is_trainable { "Variable" } else { "constant" });
    let attribute = constant.attribute;
    (format!("{attribute} = tf.{class}(weights[\"{key}\"])"), attribute.into())
}
