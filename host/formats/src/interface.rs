//! What an ONNX file declares about its inputs and outputs that its graph does not keep.

use tenon_ir::{Def, Dim, Graph, Tensor, Type, ValueId};
use tenon_plugin_api::{Result, ensure, error};

/// The declarations that only a caller of the model can see.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    /// The initialisers that are also inputs, with the types that those inputs admit. In the graph
    /// they are constants.
    pub overridable: Vec<(String, Type)>,
    /// The ports and axes whose size is called `?`. In the graph such a size has no name.
    pub(crate) question_marks: Vec<(String, usize)>,
}

impl Interface {
    /// The axes of an input or an output, under the names that the file gives them.
    pub fn dims(&self, port: &str, ty: &Type) -> Option<Vec<Dim>> {
        let mut dims = ty.dims()?;
        for (_, axis) in self.question_marks.iter().filter(|(name, _)| name == port) {
            if let Some(Dim::Free(name)) = dims.get_mut(*axis) {
                *name = "?".into();
            }
        }
        Some(dims)
    }

    /// Gives a size to the axes of the inputs that the file calls `?`.
    pub fn fix_question_marks(&self, graph: &mut Graph, size: usize) {
        let fix = |dim| if dim == Dim::Free("?".into()) { Dim::Size(size) } else { dim };
        for input in graph.inputs.clone() {
            let input = &mut graph[input];
            if let Some((dtype, dims)) = input.ty.dtype().zip(self.dims(&input.name, &input.ty)) {
                input.ty = Type::declared(dtype, Some(dims.into_iter().map(fix).collect()));
            }
        }
    }
}

/// Turns an initialiser into the graph's last input, of type `ty`, and gives its contents.
pub fn initializer_to_input(graph: &mut Graph, name: &str, ty: &Type) -> Result<Tensor> {
    let (value, contents) = initializer(graph, name)?;
    (graph[value].def, graph[value].ty) = (Def::Input, ty.clone());
    graph.inputs.push(value);
    Ok(contents)
}

/// Gives an initialiser other contents of the same type.
pub fn replace_initializer(graph: &mut Graph, name: &str, contents: Tensor) -> Result<()> {
    let (value, own) = initializer(graph, name)?;
    let (own, given) = (own.ty(), contents.ty());
    ensure!(own == given, "initialiser `{name}` is {own}, so {given} cannot replace it");
    graph[value].def = Def::Constant(contents);
    Ok(())
}

fn initializer(graph: &Graph, name: &str) -> Result<(ValueId, Tensor)> {
    let mut named = graph.value_ids().filter(|&value| &*graph[value].name == name);
    let found = named.find_map(|value| Some((value, graph.constant(value)?.clone())));
    found.ok_or_else(|| error!("the model has no initialiser `{name}`"))
}
