//! Legal, unique identifiers that resemble a model's own names.

use std::collections::HashMap;

use super::Language;

/// A longer name keeps its end, which says most.
const MAX_LENGTH: usize = 56;

/// Keywords, and the built-ins that models name tensors after or that generated code calls.
const PYTHON_WORDS: &str = "
    abs all and any as assert async await bool break class continue def del dict elif else except
    filter finally float for format from global id if import in input int is l lambda len list map
    max min nonlocal not object or pass pow print raise range return round self set slice str sum
    super try tuple type while with yield zip";

/// Keywords, and the macros of the standard headers that are in lower case.
const CPP_WORDS: &str = "
    alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char16_t
    char32_t char8_t class co_await co_return co_yield compl concept const const_cast consteval
    constexpr constinit continue decltype default delete do double dynamic_cast else enum errno
    explicit export extern false float for friend goto i386 if inline int int16_t int32_t int64_t
    int8_t linux long main math_errhandling mutable namespace new noexcept not not_eq nullptr
    offsetof operator or or_eq private protected public register reinterpret_cast requires return
    short signed size_t sizeof static static_assert static_cast std stderr stdin stdout struct
    switch template this thread_local throw true try typedef typeid typename typeof uint16_t
    uint32_t uint64_t uint8_t union unix unsigned using virtual void volatile wchar_t while xor
    xor_eq";

/// The identifiers of one scope.
#[derive(Clone, Debug)]
pub struct Names {
    /// Each name that is taken, and the last suffix that was tried after it.
    taken: HashMap<String, usize>,
}

impl Names {
    /// A scope in which the language's own words and those in `reserved` are taken.
    pub fn new(language: Language, reserved: &[&str]) -> Self {
        let words = if language == Language::Python { PYTHON_WORDS } else { CPP_WORDS };
        let words = words.split_whitespace().chain(reserved.iter().copied());
        Self { taken: words.map(|word| (word.into(), 0)).collect() }
    }

    /// A new identifier in snake case that resembles `hint`, which may be any text.
    pub fn unique(&mut self, hint: &str) -> String {
        let stem = snake_case(hint);
        let mut name = stem.clone();
        while self.taken.contains_key(&name) {
            let suffix = self.taken.entry(stem.clone()).or_default();
            *suffix += 1;
            name = format!("{stem}_{suffix}");
        }
        self.taken.insert(name.clone(), 0);
        name
    }
}

/// Lower-case words between single underscores, which no language reserves and few macros use.
fn snake_case(text: &str) -> String {
    let mut name = String::new();
    let mut previous = '_';
    for c in text.chars() {
        if c.is_ascii_alphanumeric() {
            let is_hump = c.is_ascii_uppercase() && previous.is_ascii_lowercase();
            if is_hump || !previous.is_ascii_alphanumeric() {
                name.push('_');
            }
            name.push(c.to_ascii_lowercase());
        }
        previous = c;
    }
    let tail = &name[name.len().saturating_sub(MAX_LENGTH)..];
    let name = tail.split_once('_').map_or(tail, |(_, whole_words)| whole_words);
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name.into()
    } else {
        format!("v{name}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_becomes_a_distinct_identifier() {
        let mut names = Names::new(Language::Python, &["torch"]);
        let hints = ["class", "0", "a/b", "a_b", "a_b_1", "", "é", "\"\n", "torch", "__LayerNorm"];
        assert_eq!(
            hints.map(|hint| names.unique(hint)).join(" "),
            "class_1 v0 a_b a_b_1 a_b_1_1 v v_1 v_2 torch_1 layer_norm"
        );
    }

    #[test]
    fn macros_and_keywords_of_cpp_are_avoided() {
        let mut names = Names::new(Language::Cpp, &[]);
        assert_eq!(["NULL", "errno", "new"].map(|x| names.unique(x)), ["null", "errno_1", "new_1"]);
    }

    #[test]
    fn a_long_name_keeps_its_last_words() {
        let name = snake_case(&format!("{}query", "/encoder/layer.0/".repeat(50)));
        assert!(name.len() <= MAX_LENGTH && name.ends_with("_encoder_layer_0_query"), "{name}");
    }
}
