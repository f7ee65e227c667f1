//! A plugin's typed options: as its manifest declares them, and as the user sets them.

use std::collections::BTreeMap;

use serde::Deserialize;
use tenon_formats::suggest;

use crate::{Error, Result};

/// An option that a manifest declares.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Declaration")]
#[non_exhaustive]
pub struct OptionSpec {
    /// The type of its values.
    pub kind: OptionType,
    /// The value unless the user gives one, as the plugin receives it.
    pub default: String,
    /// What it does.
    pub description: String,
    /// The values that a string may have. If there are none, it may have any.
    pub choices: Vec<String>,
    /// The least that an integer may be.
    pub min: Option<i64>,
    /// The most that an integer may be.
    pub max: Option<i64>,
}

/// The type of an option's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OptionType {
    /// `true` or `false`.
    Bool,
    /// A signed 64-bit integer.
    Int,
    /// A finite number.
    Float,
    /// Any text, such as a path.
    String,
}

/// An `[options.KEY]` table whose keys have not been checked against each other.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Declaration {
    #[serde(rename = "type")]
    kind: OptionType,
    default: toml::Value,
    #[serde(default)]
    description: String,
    #[serde(default)]
    choices: Vec<String>,
    min: Option<i64>,
    max: Option<i64>,
}

impl TryFrom<Declaration> for OptionSpec {
    type Error = String;

    fn try_from(declaration: Declaration) -> Result<Self, String> {
        let Declaration { kind, default, description, choices, min, max } = declaration;
        if kind != OptionType::String && !choices.is_empty() {
            return Err("only a string has `choices`".into());
        }
        if kind != OptionType::Int && min.or(max).is_some() {
            return Err("only an int has `min` and `max`".into());
        }
        let default = match default {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        let spec = Self { kind, default, description, choices, min, max };
        let default = spec.check(&spec.default).map_err(|why| format!("the default: {why}"))?;
        Ok(Self { default, ..spec })
    }
}

impl OptionSpec {
    /// What stands for its value in help text, such as `true|false` or `INT[1..8]`.
    pub fn placeholder(&self) -> String {
        let bound = |bound: Option<i64>| bound.map(|n| n.to_string()).unwrap_or_default();
        match self.kind {
            OptionType::Bool => "true|false".into(),
            OptionType::Int if self.min.or(self.max).is_none() => "INT".into(),
            OptionType::Int => format!("INT[{}..{}]", bound(self.min), bound(self.max)),
            OptionType::Float => "FLOAT".into(),
            OptionType::String if self.choices.is_empty() => "TEXT".into(),
            OptionType::String => self.choices.join("|"),
        }
    }

    /// The value in the spelling that Rust's `parse` reads, or why the option cannot have it.
    fn check(&self, value: &str) -> Result<String, String> {
        let not = |what: &str| format!("`{value}` is not {what}");
        match self.kind {
            OptionType::Bool => match value.to_lowercase().as_str() {
                "true" | "1" => Ok("true".into()),
                "false" | "0" => Ok("false".into()),
                _ => Err(not("`true` or `false`")),
            },
            OptionType::Int => match (value.parse::<i64>(), self.min, self.max) {
                (Err(_), ..) => Err(not("a 64-bit integer")),
                (Ok(n), Some(min), _) if n < min => Err(format!("{n} is less than {min}")),
                (Ok(n), _, Some(max)) if n > max => Err(format!("{n} is more than {max}")),
                (Ok(n), ..) => Ok(n.to_string()),
            },
            OptionType::Float => match value.parse::<f64>() {
                Ok(number) if number.is_finite() => Ok(value.into()),
                _ => Err(not("a finite number")),
            },
            OptionType::String if self.choices.is_empty() => Ok(value.into()),
            OptionType::String => {
                let exact = self.choices.iter().find(|choice| *choice == value);
                let choice = exact.or(self.choices.iter().find(|c| c.eq_ignore_ascii_case(value)));
                choice.cloned().ok_or_else(|| not(&format!("one of {}", self.choices.join(", "))))
            }
        }
    }
}

/// A user's `BACKEND.KEY=VALUE`.
pub(crate) struct Setting<'a> {
    text: &'a str,
    pub backend: &'a str,
    key: &'a str,
    value: &'a str,
}

impl<'a> Setting<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let parts = text.split_once('=').and_then(|(name, value)| {
            let (backend, key) = name.split_once('.')?;
            Some(Self { text, backend, key, value })
        });
        parts.ok_or_else(|| Error::Option {
            option: text.into(),
            reason: "write it as BACKEND.KEY=VALUE".into(),
        })
    }

    /// The key and value for the plugin, if they fit the options that it declares.
    pub fn check(&self, declared: &BTreeMap<String, OptionSpec>) -> Result<(String, String)> {
        let Some(spec) = declared.get(self.key) else {
            let hint = suggest(self.key, declared.keys().map(String::as_str));
            return Err(self.error(format!("`{}` has no such option: {hint}", self.backend)));
        };
        Ok((self.key.into(), spec.check(self.value).map_err(|reason| self.error(reason))?))
    }

    pub fn error(&self, reason: impl ToString) -> Error {
        Error::Option { option: self.text.into(), reason: reason.to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_checked_and_respelt() {
        let int = "type = 'int'\ndefault = 2\nmin = 1\nmax = 8";
        let float = "type = 'float'\ndefault = 0.5";
        let choice = "type = 'string'\ndefault = 'f32'\nchoices = ['f32', 'bf16']";
        for (declaration, value, expected) in [
            (int, "+08", Ok("8")),
            (int, "0", Err("0 is less than 1")),
            (int, "9", Err("9 is more than 8")),
            (int, "1e99", Err("`1e99` is not a 64-bit integer")),
            (float, "1e-3", Ok("1e-3")),
            (float, "nan", Err("`nan` is not a finite number")),
            (choice, "BF16", Ok("bf16")),
            (choice, "f16", Err("`f16` is not one of f32, bf16")),
        ] {
            let spec: OptionSpec = toml::from_str(declaration).unwrap();
            assert_eq!(spec.check(value), expected.map(String::from).map_err(String::from));
        }
    }

    #[test]
    fn a_value_may_hold_dots_and_equals_signs() {
        let Setting { backend, key, value, .. } = Setting::parse("torch.python=/a.b/c=d").unwrap();
        assert_eq!((backend, key, value), ("torch", "python", "/a.b/c=d"));
    }
}
