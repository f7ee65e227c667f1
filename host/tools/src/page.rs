//! Self-contained HTML pages: a template that draws its data with a script.

use serde::Serialize;
use tenon_plugin_api::Result;

const STYLE: &str = include_str!("../templates/page.css");
const HELPERS: &str = include_str!("../templates/page.js");

/// A page with the shared style, and with `data` as the JSON that its script reads. The scripts put
/// every name into the page as text.
pub fn page(template: &str, data: &impl Serialize) -> Result<String> {
    // No text may end the element that holds the data.
    let json = serde_json::to_string(data)?.replace('<', "\\u003c");
    let template = template.replacen("/* style */", STYLE, 1).replacen("/* helpers */", HELPERS, 1);
    Ok(template.replacen("\"data\": here", &format!("\"data\": {json}"), 1))
}
