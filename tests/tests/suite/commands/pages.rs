//! The page that `explain --html` writes, in a real browser.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::MetadataExt;

use assert_cmd::Command;
use tenon_tests::{Sandbox, printed, tenon};

/// Opens a model's page, does what `script` says, and gives the text that it returns.
fn browse(body: &str, script: &str) -> String {
    let sandbox = Sandbox::default();
    let model = sandbox.write("m.txt", format!("tenon 1 graph(x: f32[4]) opset 17 {{ {body} }}"));
    let page = sandbox.path("page.html");
    printed(tenon().arg("explain").arg(model).arg("--backends=example").arg("--html").arg(&page));
    let html = fs::read_to_string(&page).unwrap();
    assert!(!html.contains("src=") && !html.contains("<link"), "it is not self-contained");
    let driver = format!(
        "<script>
           const find = (text) => {{ $('search').value = text; $('search').dispatchEvent(new Event('input')); }};
           const count = (selector) => document.querySelectorAll(selector).length;
           document.documentElement.textContent = (() => {{ {script} }})();
         </script>"
    );
    fs::write(&page, html + &driver).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--no-first-run", "--dump-dom"]);
    chromium.args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    // It refuses to start as root with its sandbox on.
    let is_root = fs::metadata(&page).unwrap().uid() == 0;
    chromium.args(is_root.then_some("--no-sandbox"));
    chromium.args(["--disable-quic", "--disable-component-update", "--disable-sync"]);
    chromium.arg(format!("--user-data-dir={}", sandbox.path("profile").display()));
    let dumped = printed(chromium.arg(format!("file://{}", page.display())));
    let text =
        dumped.split_once("<html lang=\"en\">").unwrap().1.trim().trim_end_matches("</html>");
    text.replace("&lt;", "<").replace("&gt;", ">")
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_node_is_found_with_its_reason_and_its_name_stays_text() {
    let name = "<script>window.ran = 1</script><!--<img onerror=1>";
    let body = format!("a = Relu(x); b = Sin(a) from {name:?}; y = Add(b, a); return y");
    let script = "find('<script>');
        return [window.ran, count('img'), count('.found'), $('panel').innerText].join('|')";
    let said = browse(&body, script);
    assert!(said.starts_with(&format!("|0|1|{name}")), "{said}");
    assert!(said.contains("Declined by") && said.contains("example\t"), "{said}");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn five_thousand_nodes_fold_and_are_searched() {
    let mut body = "v0 = Relu(x)\n".to_string();
    for index in 1..5000 {
        let (op, rest) = if index == 2500 { ("Sin", "") } else { ("Add", ", x") };
        writeln!(body, "v{index} = {op}(v{}{rest})", index - 1).unwrap();
    }
    let script = "const all = count('.box'); $('fold').click(); const folded = count('.box');
        find('v4321'); return [all, folded, count('.box'), $('panel').firstChild.innerText].join()";
    assert_eq!(browse(&(body + "return v4999"), script), "5000,3,2501,v4321");
}
