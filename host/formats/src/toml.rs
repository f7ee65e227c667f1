//! Reads TOML that people write, with errors that give the line and the nearest known key.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::suggest;

/// The largest such file that is read.
const MAX_BYTES: u64 = 1 << 20;

/// What is wrong with a TOML text.
pub struct TomlFault {
    /// The line, counted from 1, if the fault is in one.
    pub line: Option<usize>,
    /// What is wrong.
    pub reason: String,
}

/// The text of a file, unless it is too long to have been written by hand.
pub fn read_toml(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)? as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is over {MAX_BYTES} bytes long")));
    }
    Ok(text)
}

/// Parses a text whose key `format`, if it has one, must be `format`.
pub fn parse_toml<T: DeserializeOwned>(text: &str, format: i64) -> Result<T, TomlFault> {
    #[derive(Deserialize)]
    struct Header {
        format: Option<toml::Spanned<i64>>,
    }

    let fault = |span: Option<Range<usize>>, reason| {
        let line = span.map(|span| text.bytes().take(span.start).filter(|&b| b == b'\n'));
        TomlFault { line: line.map(|breaks| breaks.count() + 1), reason }
    };
    let invalid = |error: toml::de::Error| fault(error.span(), explain(error.message()));
    // A newer format may have keys that this one lacks, and they would look like typos.
    let header: Header = toml::from_str(text).map_err(invalid)?;
    if let Some(given) = header.format.filter(|given| *given.get_ref() != format) {
        let reason = format!("the format is {given}, and this Tenon reads format {format}");
        return Err(fault(Some(given.span()), reason));
    }
    toml::from_str(text).map_err(invalid)
}

/// Puts serde's message in a file's terms. Of an unknown name it quotes that name and then every
/// known one, from which the nearest is picked.
fn explain(message: &str) -> String {
    let what = match message.split_once(" `") {
        Some(("unknown field", _)) => "key",
        Some(("unknown variant", _)) => "value",
        _ => return message.replace("missing field", "missing key"),
    };
    let mut names = message.split('`').skip(1).step_by(2);
    let given = names.next().unwrap_or_default();
    format!("unknown {what} `{given}`: {}", suggest(given, names))
}
