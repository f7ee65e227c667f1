//! Plugins that tests make for themselves, and models that use the example operators.

use std::path::Path;

use tenon_plugin_api::kernel::{ABI_HEADER, ABI_HEADER_NAME};

use crate::{Sandbox, printed, repository};

/// A manifest for the example's library under another name, followed by `more`.
pub fn example_manifest(name: &str, more: &str) -> String {
    format!(
        "[plugin]\nname = '{name}'\nversion = '1.0.0'\nkind = 'backend'\nabi = '1'\n\
         library = 'tenon_example_backend'\n{more}\n\
         [options.fuse]\ntype = 'bool'\ndefault = true\n"
    )
}

/// A text graph in which `@Name` stands for that example operator.
pub fn custom_text(inputs: &str, body: &str) -> String {
    let mut pieces = body.split('@');
    let start = pieces.next().unwrap().to_string();
    let quoted = pieces.map(|rest| format!("\"tenon.example::{}", rest.replacen('(', "\"(", 1)));
    format!("tenon 1 graph({inputs}) opset 17 {{ {start}{} }}", quoted.collect::<String>())
}

/// A plugin with the one operator `DOMAIN::Mix`, from two tensors to one.
pub fn mix_manifest(plugin: &str, domain: &str, more: &str) -> String {
    format!(
        "[plugin]\nname = '{plugin}'\nversion = '1.0.0'\nkind = 'operators'\nabi = '1'
         library = 'mix'\n[[operators]]\ndomain = '{domain}'\nname = 'Mix'\nsymbol = 'mix'
         inputs = [{{ name = 'x', type = 'f32' }}, {{ name = 'w', type = 'f32' }}]
         outputs = [{{ name = 'y', type = 'f32' }}]\n{more}\n"
    )
}

/// A sandbox whose `tenon.example::Mix` is C++ with these bodies. By default it adds the operands'
/// elements in the order of memory.
pub fn with_mix(infer_outputs: &str, infer_layouts: &str, compute: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("plugins/mix.toml", mix_manifest("mix", "tenon.example", more));
    sandbox.write(ABI_HEADER_NAME, ABI_HEADER);
    sandbox.write("mix.h", sandbox.registry().find("mix").unwrap().manifest().unwrap().c_header());
    let function =
        |name, body| format!("static int32_t {name}(TenonCall *c) {{ {body}; return 0; }}\n");
    let add = format!(
        "auto x = (float *)c->inputs[0].data, w = (float *)c->inputs[1].data;
         auto y = (float *)c->outputs[0].data;
         for (int i = 0; i < tenon_elements(c->outputs); i++) y[i] = x[i] + w[i];
         {compute}"
    );
    let source = [
        "#include <stdlib.h>\n#include \"mix.h\"\n".into(),
        function("infer", infer_outputs),
        function("lay_out", infer_layouts),
        function("compute", &add),
        "MIX_EXPORT(.infer_outputs = infer, .compute = compute, .infer_layouts = lay_out)\n".into(),
    ];
    sandbox.write("mix.cpp", source.concat());
    let mut compiler = sandbox.command(Path::new("c++"));
    compiler.args(["-shared", "-fPIC", "mix.cpp", "-o", "plugins/libmix.so"]).assert().success();
    sandbox
}

/// A sandbox whose plugin folder holds a project in C++ from the repository, built.
pub fn with_project(project: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    let copy =
        format!("mkdir plugins; cp -r '{}' plugins/it", repository().join(project).display());
    printed(
        &mut sandbox.shell(&format!(
            "{copy} && CXXFLAGS='-O1 -Wextra -Werror' tenon plugin build plugins/it"
        )),
    );
    sandbox
}
