//! How sizes and guards are written in messages and in source code.

/// The spelling of a language.
#[derive(Clone, Copy)]
pub struct Notation<'a> {
    /// What stands for each symbol.
    pub names: &'a [String],
    /// The function that divides and rounds down, in a language that has no `//`.
    pub floor_div: Option<&'a str>,
}

impl<'a> Notation<'a> {
    /// Python's notation, which messages use too.
    pub fn python(names: &'a [String]) -> Self {
        Self { names, floor_div: None }
    }
}
