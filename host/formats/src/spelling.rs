//! Suggestions for a misspelt name.

/// Says which of the `known` names was probably meant, or else lists them.
pub fn suggest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let given = given.to_lowercase();
    let likeness = known.iter().map(|name| (strsim::jaro_winkler(&given, name), name));
    match likeness.max_by(|a, b| a.0.total_cmp(&b.0)) {
        None => "there are none".into(),
        Some((likeness, name)) if likeness > 0.7 => format!("did you mean `{name}`?"),
        Some(_) => format!("the choices are `{}`", known.join("`, `")),
    }
}
