//! Writes Python and C++ in which a model's names stay text.
//!
//! ```
//! use tenon_kit::source::{Language, Names, Source};
//!
//! let python = Language::Python;
//! let mut names = Names::new(python, &["torch"]);
//! let (x, y) = (names.unique("class"), names.unique("0"));
//!
//! let mut source = Source::new(python);
//! source.open(format_args!("def clamp({x})"));
//! source.line(format_args!("{y} = torch.clamp({x}, *{})", python.literal(&[0.0, f32::INFINITY])));
//! source.close();
//! assert_eq!(
//!     source.text(),
//!     "def clamp(class_1):\n    v0 = torch.clamp(class_1, *[0.0, float(\"inf\")])\n"
//! );
//! ```

mod literal;
mod names;
mod template;
mod writer;

pub use literal::Literal;
pub use names::Names;
pub use template::render;
pub use writer::Source;

/// A language that backends write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Python 3.10 or later.
    Python,
    /// C++17 or later. Infinities and NaN need `<limits>`.
    Cpp,
}

impl Language {
    /// An expression for a number, a flag, a text or a list of them.
    pub fn literal<T: Literal + ?Sized>(self, value: &T) -> String {
        value.literal(self)
    }

    /// A comment of one line, whatever `text` holds.
    pub fn comment(self, text: &str) -> String {
        // In C++ a backslash, or the trigraph for one, would join the next line to the comment.
        let is_safe = |c: char| c.is_ascii_graphic() && c != '\\' && c != '?';
        let text: String = text.chars().map(|c| if is_safe(c) { c } else { ' ' }).collect();
        let marker = if self == Self::Python { "#" } else { "//" };
        format!("{marker} {}", text.trim()).trim_end().into()
    }
}

#[cfg(test)]
mod tests {
    use super::Language::{Cpp, Python};

    #[test]
    fn a_comment_stays_on_its_line() {
        assert_eq!(Python.comment("a\nimport os\r\u{2028}"), "# a import os");
        assert_eq!(Cpp.comment("a\\\nb??/"), "// a  b  /");
    }
}
