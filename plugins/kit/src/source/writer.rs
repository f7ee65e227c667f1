//! Lines of source code, indented and wrapped.

use std::fmt::Display;

use super::Language;

const INDENT: &str = "    ";
const WIDTH: usize = 100;

/// A piece of source code that grows line by line.
#[derive(Clone, Debug)]
pub struct Source {
    language: Language,
    text: String,
    depth: usize,
    lines: usize,
}

impl Source {
    /// Empty code at the left margin.
    pub fn new(language: Language) -> Self {
        Self::indented(language, 0)
    }

    /// Empty code that is `depth` blocks deep, to fill a gap in a template.
    pub fn indented(language: Language, depth: usize) -> Self {
        Self { language, text: String::new(), depth, lines: 0 }
    }

    /// Adds a statement. One that is too long is broken inside its last brackets.
    pub fn line(&mut self, statement: impl Display) {
        let statement = statement.to_string();
        let brackets = if self.fits(&statement) { None } else { last_brackets(&statement) };
        let Some(marks) = brackets else { return self.push(&statement) };
        let (start, end) = (marks[0] + 1, marks[marks.len() - 1]);
        self.push(&statement[..start]);
        self.depth += 1;
        if self.fits(&statement[start..end]) {
            self.push(&statement[start..end]);
        } else {
            let ends_with_comma = self.language == Language::Python
                && marks.len() > 2
                && !statement.contains(" for ");
            for pair in marks.windows(2) {
                let comma = if pair[1] < end || ends_with_comma { "," } else { "" };
                self.line(format_args!("{}{comma}", statement[pair[0] + 1..pair[1]].trim()));
            }
        }
        self.depth -= 1;
        self.push(&statement[end..]);
    }

    /// Adds a comment of one line, whatever `text` holds.
    pub fn comment(&mut self, text: &str) {
        self.push(&self.language.comment(text));
    }

    /// Adds an empty line.
    pub fn blank(&mut self) {
        self.push("");
    }

    /// Starts a block under `header`, which comes without its colon or brace.
    pub fn open(&mut self, header: impl Display) {
        let opener = if self.language == Language::Python { ":" } else { " {" };
        self.line(format_args!("{header}{opener}"));
        self.depth += 1;
    }

    /// Ends the innermost block.
    pub fn close(&mut self) {
        self.depth = self.depth.saturating_sub(1);
        if self.language == Language::Cpp {
            self.push("}");
        }
    }

    /// How many lines there are.
    pub fn line_count(&self) -> usize {
        self.lines
    }

    /// The code. Every line ends with a line break.
    pub fn text(&self) -> &str {
        &self.text
    }

    fn fits(&self, line: &str) -> bool {
        self.depth * INDENT.len() + line.len() <= WIDTH
    }

    fn push(&mut self, line: &str) {
        if !line.is_empty() {
            self.text += &INDENT.repeat(self.depth);
        }
        self.text.extend([line, "\n"]);
        self.lines += 1 + line.matches('\n').count();
    }
}

/// The offsets of the last outermost brackets that hold something, and of their own commas.
fn last_brackets(statement: &str) -> Option<Vec<usize>> {
    let (mut found, mut marks, mut depth) = (None, Vec::new(), 0usize);
    let mut chars = statement.char_indices();
    while let Some((offset, c)) = chars.next() {
        match c {
            '"' => loop {
                match chars.next()?.1 {
                    '\\' => _ = chars.next(),
                    '"' => break,
                    _ => {}
                }
            },
            // A directive or a comment ends with its line, so it cannot be broken.
            '#' => return None,
            '/' if statement[offset..].starts_with("//") => return None,
            '(' | '[' | '{' => {
                if depth == 0 {
                    marks = vec![offset];
                }
                depth += 1;
            }
            ')' | ']' | '}' => {
                depth = depth.checked_sub(1)?;
                if depth == 0 && offset > marks[0] + 1 {
                    marks.push(offset);
                    found = Some(std::mem::take(&mut marks));
                }
            }
            ',' if depth == 1 && !statement[offset..].starts_with(",)") => marks.push(offset),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_nest() {
        let mut source = Source::new(Language::Cpp);
        source.open("void run()");
        source.line("step();");
        source.blank();
        source.close();
        assert_eq!((source.text(), source.line_count()), ("void run() {\n    step();\n\n}\n", 4));
    }

    #[test]
    fn a_long_call_breaks_between_its_arguments_only() {
        let (a, b) =
            (format!("\"{}\\\", )\"", "a".repeat(60)), format!("g({}, 1)", "b".repeat(60)));
        let mut source = Source::new(Language::Python);
        source.line(format_args!("y = f({a}, {b})"));
        assert_eq!(source.text(), format!("y = f(\n    {a},\n    {b},\n)\n"));
        assert_eq!(source.line_count(), 4);
    }
}
