//! Writes the body of the method that refuses inputs whose free sizes the network is not right for.

use tenon_kit::source::Language::Cpp;
use tenon_kit::source::{Names, Source};
use tenon_plugin_api::sdk::Region;
use tenon_plugin_api::sizes::{Notation, Symbols};
use tenon_plugin_api::{Result, error};

/// What a variable must not hide.
const RESERVED: &[&str] = &["given", "given_size", "require", "require_size", "floor_div"];

/// The statements, of which there are none for fixed sizes.
pub fn checks(region: Region, symbols: &Symbols) -> Result<String> {
    let mut axes = Vec::new();
    for input in region.inputs() {
        let free = input.sizes().into_iter().enumerate().filter(|it| it.1.fixed().is_none());
        let name = Cpp.literal(input.name());
        axes.extend(free.map(|(axis, size)| (format!("given, {name}, {axis}"), size)));
    }
    let (mut source, mut scope) = (Source::indented(Cpp, 2), Names::new(Cpp, RESERVED));
    let labels = symbols.names();
    let names = Vec::from_iter(labels.iter().map(|label| scope.unique(label)));
    for (symbol, name) in names.iter().enumerate() {
        let first = axes.iter().position(|(_, size)| size.as_symbol() == Some(symbol));
        let first = first.ok_or_else(|| error!("`{}` is no input's size", labels[symbol]))?;
        source.line(format_args!("int64_t {name} = given_size({});", axes.remove(first).0));
    }
    let notation = Notation { names: &names, floor_div: Some("floor_div") };
    for (guard, text) in
        symbols.guards(notation).iter().zip(symbols.guards(Notation::python(&labels)))
    {
        let message = Cpp.literal(&format!("the engine needs {text}"));
        source.line(format_args!("require({guard}, {message});"));
    }
    for (place, size) in axes {
        source.line(format_args!("require_size({place}, {});", size.written(notation)));
    }
    Ok(source.text().trim_end().into())
}
