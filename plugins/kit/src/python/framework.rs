//! All that sets one Python framework apart, other than its rules.

use tenon_plugin_api::sdk::Group;
use tenon_plugin_api::{DType, Result};

use super::CustomSupport;

/// Describes a framework. In a format, `$0` and `$1` stand for what its field says.
pub struct Framework {
    /// Its name in messages.
    pub title: &'static str,
    /// The module that its programs import.
    pub module: &'static str,
    /// The variables of the environment that set its number of threads.
    pub thread_variables: &'static [&'static str],
    /// Other variables that its worker gets.
    pub environment: &'static [(&'static str, &'static str)],
    /// The text of `requirements.txt`.
    pub requirements: &'static str,
    /// The README's section on using the model from Python.
    pub usage: &'static str,
    /// The template of `model.py`, up to the command line that all frameworks share.
    pub template: &'static str,
    /// A Python file of functions that rules may call, with `require(condition, text)` among them.
    /// A program gets those that it needs.
    pub functions: &'static str,
    /// The names that the template uses, and the attributes that its class has already.
    pub reserved: &'static str,
    /// How many blocks deep the template's declarations and body are.
    pub depths: (usize, usize),
    /// Whether statements run at once, so that a tensor lives until its variable is reused.
    pub is_eager: bool,
    /// The format of a statement that gives the variable `$0` the value `$1`.
    pub assignment: &'static str,
    /// The format of the element type named `$0`.
    pub dtype: &'static str,
    /// The format of the size of `$0` along axis `$1`.
    pub size: &'static str,
    /// The format of `$0` under the shape `$1`.
    pub reshape: &'static str,
    /// The format of `$0` with the statement that its shape is `$1`, for a framework that derives
    /// free sizes itself and may not see that two are equal.
    pub assert_shape: Option<&'static str>,
    /// The format of `$0` with its axes in the order `$1`.
    pub transpose: &'static str,
    /// The expression for an empty container, if layers and constants are nested in those as their
    /// names are. A container has attributes, and items under whole numbers.
    pub container: Option<&'static str>,
    /// Gives the line that declares a constant, and the expression for it.
    pub declare: fn(&Constant) -> (String, String),
    /// Declines what the framework can do for no operator.
    pub check: fn(Group) -> Result<()>,
    /// How it calls custom operators. Without this, it takes only their decompositions.
    pub custom: Option<CustomSupport>,
}

/// A tensor of the weights file.
pub struct Constant<'a> {
    /// Its key in the file.
    pub key: &'a str,
    /// An unused attribute for it, such as `self.scale`.
    pub attribute: &'a str,
    /// Its element type.
    pub dtype: DType,
    /// Its shape in the file.
    pub shape: &'a [usize],
    /// Whether training should change it.
    pub is_trainable: bool,
}

/// Fills in a format. `field` gives the text for each `$word`, and that text is not read again.
pub(super) fn substitute(
    format: &str,
    mut field: impl FnMut(&str) -> Result<String>,
) -> Result<String> {
    let mut pieces = format.split('$');
    let mut text = pieces.next().unwrap_or_default().to_string();
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(piece.len());
        text += &field(&piece[..end])?;
        text += &piece[end..];
    }
    Ok(text)
}

/// Fills in a format of a [`Framework`].
pub(super) fn fill(format: &str, fields: &[&str]) -> String {
    substitute(format, |index| Ok(fields[index.parse::<usize>()?].into()))
        .expect("a framework's formats number their fields")
}
