//! The PyTorch backend: writes a region as an `nn.Module`, and runs it in a worker.

mod custom;
mod ops;

use tenon_kit::python::{Constant, Framework, PythonBackend, tuple, type_name};
use tenon_plugin_api::{DType, export_backend};

static TORCH: Framework = Framework {
    title: "PyTorch",
    module: "torch",
    thread_variables: &["OMP_NUM_THREADS", "MKL_NUM_THREADS"],
    // LLVM's OpenMP would keep the cores busy for 200 ms after a run, while other backends work.
    environment: &[("KMP_BLOCKTIME", "1")],
    requirements: include_str!("../templates/requirements.txt"),
    usage: include_str!("../templates/usage.md"),
    template: include_str!("../templates/model.py.jinja"),
    functions: include_str!("../templates/torch_functions.py"),
    reserved: "
        add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
        dump_patches eval extra_repr forward get_buffer get_extra_state get_parameter get_submodule
        half ipu load_file load_model load_state_dict modules mtia named_buffers named_children
        named_modules named_parameters nn parameters register_backward_hook register_buffer
        register_forward_hook register_forward_pre_hook register_full_backward_hook
        register_full_backward_pre_hook register_load_state_dict_post_hook
        register_load_state_dict_pre_hook register_module register_parameter
        register_state_dict_post_hook register_state_dict_pre_hook requires_grad set_extra_state
        set_submodule share_memory smart_apply state_dict to to_empty torch train training xpu
        zero_grad",
    depths: (2, 2),
    is_eager: true,
    assignment: "$0 = $1",
    dtype: "torch.$0",
    size: "$0.shape[$1]",
    reshape: "$0.reshape($1)",
    assert_shape: None,
    transpose: "$0.permute($1)",
    container: Some("Block()"),
    declare,
    check: |_| Ok(()),
    custom: Some(custom::SUPPORT),
};

export_backend!(|config, host| PythonBackend::new(&TORCH, config, &host));

fn declare(constant: &Constant) -> (String, String) {
    let Constant { attribute, dtype, shape, is_trainable, .. } = *constant;
    let class = if is_trainable { "Parameter" } else { "Buffer" };
    let empty = format!("torch.empty({}{})", tuple(shape), dtype_argument(dtype));
    (format!("{attribute} = nn.{class}({empty})"), attribute.into())
}

/// The last argument of a constructor, unless the type is PyTorch's default.
fn dtype_argument(dtype: DType) -> String {
    if dtype == DType::F32 { String::new() } else { format!(", dtype=torch.{}", type_name(dtype)) }
}
