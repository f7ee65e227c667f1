//! Nodes, and what they remember of the model that they came from.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use tenon_plugin_api::{Attr, Attrs, Operator};

use crate::{Graph, Name, Size, ValueId};

/// One operator and its operands.
#[derive(Clone, Debug)]
pub struct Node {
    /// The operator. One from another ONNX domain is written `domain::name`.
    pub op: Name,
    /// Its attributes, except for the free ones.
    pub attrs: Attrs,
    /// The lists of integers among its attributes that hold a free size, with their names.
    pub free_attrs: Vec<(&'static str, Vec<Size>)>,
    /// The values that it reads. Only the general form has [absent](crate::Def::Absent) ones.
    pub inputs: Vec<ValueId>,
    /// The values that it writes.
    pub outputs: Vec<ValueId>,
    /// The graphs nested in it.
    pub bodies: Vec<Body>,
    /// Where it came from.
    pub origin: Origin,
    /// What a custom operator means. `tenon-ops` sets and reads it.
    pub definition: Option<Arc<dyn Any + Send + Sync>>,
}

/// A graph inside a node. It sees nothing outside itself: the last `captures` inputs of the node
/// are also its own last inputs. All bodies of a node have the same captures.
#[derive(Clone, Debug)]
pub struct Body {
    /// The ONNX attribute that held it, such as `then_branch`.
    pub name: Name,
    /// How many inputs it takes from the graph around it.
    pub captures: usize,
    /// The graph.
    pub graph: Graph,
}

/// A node as the model's author knows it. Errors, reports and placement rules speak in its terms.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The operator that was lowered or decomposed into this node, or else the node's own.
    pub op: Name,
    /// The model's nodes that it stands for, earliest first.
    pub names: Vec<Name>,
}

impl Node {
    /// The operator of a group of nodes that is placed as one. Its `name` attribute is a backend's
    /// `backend.pattern` or a name from `fuse-ops`, and its one body captures every input.
    pub const COMPOSITE: &str = "Composite";
    /// The operator of the nodes that one backend compiles together. Its `backend` attribute says
    /// which, and its one body captures every input.
    pub const REGION: &str = "Region";

    /// A node with no attributes and no name.
    pub fn new(
        op: &str,
        inputs: impl Into<Vec<ValueId>>,
        outputs: impl Into<Vec<ValueId>>,
    ) -> Self {
        let op = Name::from(op);
        Self {
            origin: Origin { op: op.clone(), names: Vec::new() },
            op,
            attrs: Attrs::new(),
            free_attrs: Vec::new(),
            inputs: inputs.into(),
            outputs: outputs.into(),
            bodies: Vec::new(),
            definition: None,
        }
    }

    /// The name of the model's node that it stands for.
    pub fn name(&self) -> &str {
        self.origin.name()
    }

    /// Whether the operator is an `O`.
    pub fn is<O: Operator>(&self) -> bool {
        &*self.op == O::NAME
    }

    /// The operator as a typed struct, if it is an `O` in normal form. This [pins](Size::pin) the
    /// node's free attributes.
    pub fn as_op<O: Operator>(&self) -> Option<O> {
        self.is::<O>().then(|| O::from_attrs(&self.all_attrs(Size::pin)).ok())?
    }

    /// All its attributes, with `number` giving the value of each size in the free ones.
    pub fn all_attrs(&self, number: impl Fn(&Size) -> i64) -> Cow<'_, Attrs> {
        let mut attrs = Cow::Borrowed(&self.attrs);
        for (name, sizes) in &self.free_attrs {
            attrs.to_mut().insert(name, Attr::Ints(sizes.iter().map(&number).collect()));
        }
        attrs
    }

    /// Turns its free attributes into ordinary ones, with `number` giving the value of each size.
    pub fn fix_attrs(&mut self, number: impl Fn(&Size) -> i64) {
        if !self.free_attrs.is_empty() {
            self.attrs = self.all_attrs(number).into_owned();
            self.free_attrs.clear();
        }
    }

    /// Sets a list of integers among its attributes, which is free if one of the sizes is.
    pub fn with_sizes(mut self, name: &'static str, sizes: Vec<Size>) -> Self {
        match sizes.iter().map(Size::fixed).collect() {
            Some(numbers) => self.attrs.insert(name, Attr::Ints(numbers)),
            None => self.free_attrs.push((name, sizes)),
        }
        self
    }

    /// A list of integers among its attributes, whether it is free or not.
    pub fn sizes(&self, name: &str) -> Option<Vec<Size>> {
        match self.free_attrs.iter().find(|(own, _)| *own == name) {
            Some((_, sizes)) => Some(sizes.clone()),
            None => Some(
                self.attrs.require::<Vec<i64>>(name).ok()?.into_iter().map(Size::from).collect(),
            ),
        }
    }

    /// How many of its last inputs are there for its bodies.
    pub fn captures(&self) -> usize {
        self.bodies.first().map_or(0, |body| body.captures)
    }
}

impl Origin {
    /// The origin of a model's own node.
    pub fn new(op: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { op: op.into(), names: vec![name.into()] }
    }

    /// The first of its names.
    pub fn name(&self) -> &str {
        self.names.first().map_or("", |name| name)
    }
}

/// Names the node as messages do: ``Conv `layer1.conv2` ``.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} `{}`", self.op, self.name())
    }
}
