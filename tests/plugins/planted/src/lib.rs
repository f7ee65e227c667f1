//! A small f32 backend that is right, unless the option `bug` switches on one ordinary mistake.
#![deny(unsafe_code)]

mod bug;
mod elementwise;
mod fusion;
mod matmul;
mod movement;
mod program;
mod reduction;
mod walk;
mod weights;
mod window;

use tenon_plugin_api::sdk::{Backend, Compiled, Group, Host, Pattern, Region};
use tenon_plugin_api::{DType, Result, ensure, error, export_backend};

use bug::Bug;
use program::{Builder, Kernel, Program};

export_backend!(|config, host| {
    let number = config.option("bug")?;
    let bug = Bug::numbered(number).ok_or_else(|| error!("there is no bug {number}"))?;
    Ok(Planted { bug, host })
});

struct Planted {
    bug: Bug,
    host: Host,
}

impl Backend for Planted {
    fn patterns(&self) -> Vec<Pattern> {
        fusion::patterns()
    }

    fn check(&self, group: Group) -> Result<()> {
        for node in group.nodes() {
            for (place, value) in node.inputs().chain(node.outputs()).enumerate() {
                let indices = node.op() == "Gather" && place == 1;
                let (dtype, wanted) =
                    (value.dtype(), if indices { DType::I64 } else { DType::F32 });
                ensure!(dtype == wanted, "{dtype} is not supported, only {wanted}");
                ensure!(!value.is_empty(), "empty tensors are not supported");
            }
        }
        let first = group.first();
        let slides = matches!(first.op(), "Conv" | "MaxPool" | "AveragePool");
        if self.bug == Bug::AcceptsOneAxis && slides && first.input(0).rank() == 3 {
            return Ok(());
        }
        lower(&mut Builder::new(self.bug, None), group).map(drop)
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        Ok(Compiled::new(Program::new(Builder::new(self.bug, Some(&self.host)), region)?))
    }
}

/// The kernel for a node or a match, or the reason why there is none.
fn lower(builder: &mut Builder, group: Group) -> Result<Kernel> {
    let (bug, node) = (builder.bug, group.first());
    let head = match node.op() {
        "Add" | "Sub" | "Mul" | "Div" => elementwise::binary(bug, node),
        "MatMul" | "Gemm" => matmul::product(builder, node),
        "Conv" => window::conv(builder, group),
        "MaxPool" | "AveragePool" => window::pool(bug, node),
        "Softmax" => reduction::softmax(bug, node),
        "LayerNormalization" => reduction::layer_norm(bug, node),
        "ReduceSum" | "ReduceMean" | "ReduceMax" => reduction::reduce(bug, node),
        "Reshape" | "Transpose" | "Slice" => movement::copy(bug, node),
        "Concat" => movement::concat(bug, node),
        "Gather" => movement::gather(bug, node),
        _ => elementwise::unary(bug, node),
    }?;
    if group.pattern().is_some() { fusion::with_epilogue(bug, group, head) } else { Ok(head) }
}
