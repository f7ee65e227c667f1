//! Rust values as expressions of another language.

use super::Language;

/// A value that can be written into source code.
pub trait Literal {
    /// An expression whose value is exactly this one.
    fn literal(&self, language: Language) -> String;
}

impl<T: Literal + ?Sized> Literal for &T {
    fn literal(&self, language: Language) -> String {
        T::literal(self, language)
    }
}

impl Literal for bool {
    fn literal(&self, language: Language) -> String {
        match (language, self) {
            (Language::Python, true) => "True".into(),
            (Language::Python, false) => "False".into(),
            (Language::Cpp, _) => self.to_string(),
        }
    }
}

macro_rules! integers {
    ($($rust:ty),+) => {$(
        impl Literal for $rust {
            fn literal(&self, language: Language) -> String {
                integer(*self as i128, language)
            }
        }
    )+};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64, usize);

fn integer(value: i128, language: Language) -> String {
    match language {
        // C++ reads a negative number as a negated positive one, which here would not fit.
        Language::Cpp if value == i64::MIN.into() => format!("({} - 1)", value + 1),
        Language::Cpp if value > i64::MAX.into() => format!("{value}u"),
        _ => value.to_string(),
    }
}

impl Literal for f32 {
    fn literal(&self, language: Language) -> String {
        match language {
            _ if !self.is_finite() => non_finite((*self).into(), "float", language),
            // Python reads an f64, and the shortest digits for the largest f32 are above it.
            Language::Python if self.abs() == f32::MAX => f64::from(*self).literal(language),
            Language::Python => format!("{self:?}"),
            Language::Cpp => format!("{self:?}f"),
        }
    }
}

impl Literal for f64 {
    fn literal(&self, language: Language) -> String {
        if self.is_finite() { format!("{self:?}") } else { non_finite(*self, "double", language) }
    }
}

fn non_finite(value: f64, cpp_type: &str, language: Language) -> String {
    let sign = if value < 0.0 { "-" } else { "" };
    let (python, cpp) = if value.is_nan() { ("nan", "quiet_NaN") } else { ("inf", "infinity") };
    match language {
        Language::Python => format!("float(\"{sign}{python}\")"),
        Language::Cpp => format!("{sign}std::numeric_limits<{cpp_type}>::{cpp}()"),
    }
}

/// Printable ASCII between double quotes. C++ gets the text's UTF-8 bytes.
impl Literal for str {
    fn literal(&self, language: Language) -> String {
        let mut text = String::from('"');
        for c in self.chars() {
            match (c, language) {
                ('"' | '\\', _) | ('?', Language::Cpp) => text.extend(['\\', c]),
                ('\n', _) => text.push_str("\\n"),
                (' '..='~', _) => text.push(c),
                (..='\u{ffff}', Language::Python) => text += &format!("\\u{:04x}", u32::from(c)),
                (_, Language::Python) => text += &format!("\\U{:08x}", u32::from(c)),
                // An octal escape ends after three digits; a hexadecimal one would run on.
                (_, Language::Cpp) => {
                    text.extend(c.to_string().bytes().map(|byte| format!("\\{byte:03o}")));
                }
            }
        }
        text + "\""
    }
}

impl Literal for String {
    fn literal(&self, language: Language) -> String {
        self.as_str().literal(language)
    }
}

/// A Python list, or a C++ initialiser list.
impl<T: Literal> Literal for [T] {
    fn literal(&self, language: Language) -> String {
        let items: Vec<_> = self.iter().map(|item| item.literal(language)).collect();
        match language {
            Language::Python => format!("[{}]", items.join(", ")),
            Language::Cpp => format!("{{{}}}", items.join(", ")),
        }
    }
}

impl<T: Literal, const N: usize> Literal for [T; N] {
    fn literal(&self, language: Language) -> String {
        self[..].literal(language)
    }
}

impl<T: Literal> Literal for Vec<T> {
    fn literal(&self, language: Language) -> String {
        self[..].literal(language)
    }
}

#[cfg(test)]
mod tests {
    use super::Language::{Cpp, Python};

    #[test]
    fn floats_stay_floats() {
        let values = [1.0, 1e-5, -0.0, f32::NEG_INFINITY, f32::NAN];
        assert_eq!(Python.literal(&values), r#"[1.0, 1e-5, -0.0, float("-inf"), float("nan")]"#);
        assert_eq!(Python.literal(&f32::MIN), "-3.4028234663852886e38");
        assert_eq!(Cpp.literal(&values[..3]), "{1.0f, 1e-5f, -0.0f}");
        assert_eq!(Cpp.literal(&f64::INFINITY), "std::numeric_limits<double>::infinity()");
    }

    #[test]
    fn the_widest_integers_fit_in_cpp() {
        assert_eq!(Cpp.literal(&i64::MIN), "(-9223372036854775807 - 1)");
        assert_eq!(Cpp.literal(&u64::MAX), "18446744073709551615u");
    }

    #[test]
    fn text_cannot_leave_its_quotes() {
        let text = "a\"\n\\é1🦀?";
        assert_eq!(Python.literal(text), r#""a\"\n\\\u00e91\U0001f980?""#);
        assert_eq!(Cpp.literal(text), r#""a\"\n\\\303\2511\360\237\246\200\?""#);
    }
}
