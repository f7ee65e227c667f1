//! Fills in the template files that hold a project's fixed text.

use minijinja::{Environment, UndefinedBehavior, Value};
use tenon_plugin_api::Result;

/// Renders a Jinja template in which each `{{ name }}` is one of `fields`.
///
/// A field is inserted as it is and never read as a template. An unknown name is an error.
pub fn render(template: &str, fields: &[(&str, &str)]) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    let fields = Value::from_pairs(fields.iter().copied());
    let text = environment.render_str(template, fields)?;
    Ok(format!("{}\n", text.trim_end()))
}

#[cfg(test)]
mod tests {
    use super::render;

    #[test]
    fn fields_are_text() {
        assert_eq!(
            render("x = {{ a }}\n", &[("a", "\"{{ b }}<\"")]).unwrap(),
            "x = \"{{ b }}<\"\n"
        );
        assert!(render("{{ b }}", &[]).is_err());
    }
}
