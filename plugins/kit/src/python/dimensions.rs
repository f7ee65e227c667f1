//! The variables that hold a program's free sizes, and the conditions on them.

use tenon_plugin_api::DType;
use tenon_plugin_api::sdk::Region;
use tenon_plugin_api::sizes::{Notation, Size, Symbols};

use super::framework::{Framework, fill};
use super::variables::Variables;
use crate::worker::Port;

/// An argument of a program's main function.
pub(super) struct Argument {
    pub name: String,
    pub variable: String,
    pub port: Port,
}

/// A program's arguments, and how it reads each symbol off one of them.
pub(super) struct Dimensions {
    framework: &'static Framework,
    symbols: Symbols,
    /// The region's inputs. A symbol that is no axis of those comes as the length of one more, which
    /// has no elements. That never happens in a whole model.
    pub arguments: Vec<Argument>,
    /// The variable of each symbol.
    variables: Vec<String>,
    /// The argument and the axis that each is read from, if the region has it.
    sources: Vec<Option<(usize, usize)>>,
    is_used: Vec<bool>,
}

impl Dimensions {
    pub fn new(framework: &'static Framework, region: Region, names: &mut Variables) -> Self {
        let arguments = region.inputs().map(|input| Argument {
            name: input.name().into(),
            variable: names.get(input.id()).into(),
            port: Port::of(input),
        });
        let mut arguments: Vec<_> = arguments.collect();
        let free = region.free_sizes().cloned().unwrap_or_default();
        let (mut variables, mut sources) = (Vec::new(), Vec::new());
        for (index, name) in free.symbols().names().into_iter().enumerate() {
            let symbol = free.symbols().symbol(index);
            let find = |arguments: &[Argument]| {
                arguments.iter().enumerate().find_map(|(position, argument)| {
                    Some((position, argument.port.shape.iter().position(|size| *size == symbol)?))
                })
            };
            variables.push(names.names.unique(&name));
            let is_mentioned = free.sizes().iter().any(|size| size.mentions(index));
            if is_mentioned && find(&arguments).is_none() {
                let shape = vec![symbol.max(0), 0.into()];
                let variable = names.names.unique(&format!("{name} carrier"));
                arguments.push(Argument { name, variable, port: Port { dtype: DType::U8, shape } });
            }
            sources.push(find(&arguments));
        }
        let is_used = vec![false; variables.len()];
        Self { framework, symbols: free.symbols().clone(), arguments, variables, sources, is_used }
    }

    /// An expression for a size in the main function.
    pub fn write(&mut self, size: &Size) -> String {
        let mentioned = self.is_used.iter_mut().enumerate().filter(|it| size.mentions(it.0));
        mentioned.for_each(|(_, is_used)| *is_used = true);
        self.expression(size)
    }

    /// An expression for a size where all the symbols have their variables.
    pub fn expression(&self, size: &Size) -> String {
        size.written(Notation::python(&self.variables))
    }

    /// The variable of each symbol that the region has.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().zip(&self.sources).filter_map(|(it, source)| source.and(Some(&**it)))
    }

    /// The statements that give the symbols their values: all, or those that were written.
    pub fn assignments(&self, all: bool) -> Vec<String> {
        let assignment = |index: usize| {
            let (argument, axis) = self.sources[index].filter(|_| all || self.is_used[index])?;
            Some(format!("{} = {}", self.variables[index], self.read(argument, axis)))
        };
        (0..self.variables.len()).filter_map(assignment).collect()
    }

    /// All that the arguments' free sizes must meet. Ask once the program has been written.
    pub fn conditions(&self) -> Vec<String> {
        let mut conditions = self.symbols.guards(Notation::python(&self.variables));
        for (position, argument) in self.arguments.iter().enumerate() {
            for (axis, size) in argument.port.shape.iter().enumerate() {
                if size.fixed().is_none() && !self.sources.contains(&Some((position, axis))) {
                    conditions.push(format!(
                        "{} == {}",
                        self.read(position, axis),
                        self.expression(size)
                    ));
                }
            }
        }
        conditions
    }

    fn read(&self, argument: usize, axis: usize) -> String {
        fill(self.framework.size, &[&self.arguments[argument].variable, &axis.to_string()])
    }
}
