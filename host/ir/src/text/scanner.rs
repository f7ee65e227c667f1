//! The words, names and signs of the text form, and errors that say where they are.

use std::fmt::{self, Write};
use std::str::FromStr;

/// Why a text is not a graph.
#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct ParseError {
    /// The line, from 1.
    pub line: usize,
    /// The character within the line, from 1.
    pub column: usize,
    /// What is wrong there.
    pub message: String,
}

pub(super) type Result<T> = std::result::Result<T, ParseError>;

/// A place in the text. Copy it to look ahead, or to blame that place later.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    text: &'a str,
    rest: &'a str,
    /// The size of the constants so far that one number fills.
    pub filled_bytes: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        let mut scanner = Self { filled_bytes: 0, text, rest: text };
        scanner.advance(0);
        scanner.skip_lines();
        scanner
    }

    pub fn error(&self, message: impl fmt::Display) -> ParseError {
        let before = &self.text[..self.text.len() - self.rest.len()];
        ParseError {
            line: before.matches('\n').count() + 1,
            column: before.chars().rev().take_while(|&c| c != '\n').count() + 1,
            message: message.to_string(),
        }
    }

    pub fn expected(&self, what: impl fmt::Display) -> ParseError {
        let token = self.rest.chars().take_while(|c| !c.is_whitespace()).take(20);
        self.error(match self.peek() {
            None => format!("expected {what}, found the end of the text"),
            Some('\n') => format!("expected {what}, found the end of the line"),
            Some(_) => format!("expected {what}, found `{}`", token.collect::<String>()),
        })
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    /// Takes `len` bytes, and the blanks and comment after them on the same line.
    fn advance(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
        if self.rest.starts_with('#') {
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
        taken
    }

    pub fn skip_lines(&mut self) {
        while self.eat("\n") {}
    }

    pub fn eat(&mut self, sign: &str) -> bool {
        self.rest.starts_with(sign) && !self.advance(sign.len()).is_empty()
    }

    pub fn expect(&mut self, sign: &str) -> Result<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.expected(format_args!("`{sign}`"))) }
    }

    pub fn keyword(&mut self, keyword: &str) -> bool {
        word_len(self.rest) == keyword.len() && self.eat(keyword)
    }

    /// A run of the characters that numbers are made of.
    pub fn atom(&mut self) -> &'a str {
        let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c));
        self.advance(end.unwrap_or(self.rest.len()))
    }

    pub fn number<T: FromStr>(&mut self, what: &str) -> Result<T> {
        let start = *self;
        self.atom().parse().map_err(|_| start.expected(what))
    }

    /// A word or a quoted text.
    pub fn name(&mut self, what: &str) -> Result<String> {
        match word_len(self.rest) {
            0 if self.peek() == Some('"') => self.quoted(),
            0 => Err(self.expected(what)),
            len => Ok(self.advance(len).into()),
        }
    }

    pub fn quoted(&mut self) -> Result<String> {
        let Some(mut rest) = self.rest.strip_prefix('"') else { return Err(self.expected("`\"`")) };
        let mut text = String::new();
        loop {
            let (plain, tail) = rest.split_at(rest.find(['"', '\\', '\n']).unwrap_or(rest.len()));
            text.push_str(plain);
            if let Some(after) = tail.strip_prefix('"') {
                self.advance(self.rest.len() - after.len());
                return Ok(text);
            }
            let escape = tail.strip_prefix('\\').ok_or_else(|| self.error("unclosed quote"))?;
            let bad_escape = || Self { rest: tail, ..*self }.error("unknown escape");
            let (character, after) = unescape(escape).ok_or_else(bad_escape)?;
            text.push(character);
            rest = after;
        }
    }

    /// Items between commas, up to `close`. Lines may break between them.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            self.skip_lines();
            if self.eat(close) {
                return Ok(items);
            }
            items.push(item(self)?);
            self.skip_lines();
            if !self.eat(",") && !self.rest.starts_with(close) {
                return Err(self.expected(format_args!("`,` or `{close}`")));
            }
        }
    }

    /// One or more items between commas.
    pub fn series<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            self.skip_lines();
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Whether a name comes next, and then `sign`.
    pub fn sees_name_before(mut self, sign: &str) -> bool {
        (word_len(self.rest) > 0 || self.peek() == Some('"'))
            && self.name("").is_ok()
            && self.eat(sign)
    }
}

/// The length of the unquoted name at the start of `text`.
fn word_len(text: &str) -> usize {
    let mut len = 0;
    loop {
        match text.as_bytes()[len..] {
            [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'/', ..] => len += 1,
            [b'0'..=b'9' | b'.', ..] if len > 0 => len += 1,
            [b':', b':', ..] if len > 0 => len += 2,
            _ => return len,
        }
    }
}

/// Reads what follows a backslash.
fn unescape(text: &str) -> Option<(char, &str)> {
    if let Some(code) = text.strip_prefix("u{") {
        let (digits, rest) = code.split_once('}')?;
        return Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, rest));
    }
    let character = text.chars().next().filter(|c| matches!(c, '"' | '\\'))?;
    Some((character, &text[1..]))
}

/// Writes a text as [`Scanner::quoted`] reads it.
pub(super) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(f, "\\{c}"),
            _ if c.is_control() => c.escape_unicode().fmt(f),
            _ => f.write_char(c),
        })?;
        f.write_char('"')
    }
}

/// Writes a name, in quotes only where it needs them.
pub(super) struct Word<'a>(pub &'a str);

impl fmt::Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let reserved = matches!(self.0, "" | "_" | "return" | "from");
        if reserved || word_len(self.0) < self.0.len() {
            return Quoted(self.0).fmt(f);
        }
        f.write_str(self.0)
    }
}
