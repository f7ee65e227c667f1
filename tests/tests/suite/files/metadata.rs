//! What a model says about itself survives every way through Tenon.

use std::fs;

use tenon::{Choices, Session};
use tenon_tests::{Sandbox, printed, repository, test_python};

#[test]
#[ignore = "needs Python: run scripts/test"]
fn metadata_survives_opt_text_bundles_the_pipeline_and_emit() {
    let sandbox = Sandbox::default();
    let script = |arguments: &[&str]| {
        let mut python = sandbox.command(&test_python());
        printed(python.arg(repository().join("tests/models/documented.py")).args(arguments))
    };
    let pipeline =
        "model = 'm.onnx'\nmax_error = 1\n[dataset]\npath = 'data.npz'\n[quantise]\n[compile]";
    sandbox.write("p.toml", pipeline);
    // The second round changes only the labels, which the pipeline's cache must notice.
    for labels in ["cat,\"dog\"\nvogel ä", "other"] {
        script(&["write", labels]);
        printed(&mut sandbox.shell(
            "set -e
             tenon opt m.onnx -o general.onnx
             tenon opt m.onnx --shape x=1x2 -o normal.onnx
             tenon opt m.onnx -o m.txt; tenon opt m.txt -o text.onnx
             tenon compile m.onnx -o m.tenon; tenon opt m.tenon -o bundle.onnx
             tenon pipeline p.toml --workspace w
             tenon emit m.onnx --backend torch --out emitted",
        ));
        let written =
            ["general.onnx", "normal.onnx", "text.onnx", "bundle.onnx", "w/export/model.onnx"];
        script(&[&["compare"], &written[..]].concat());

        let session = Session::load(sandbox.path("m.tenon"), &Choices::default()).unwrap();
        assert_eq!(session.metadata().model.properties[0], ("labels".into(), labels.into()));
        let json = fs::read(sandbox.path("emitted/metadata.json")).unwrap();
        assert_eq!(serde_json::from_slice::<tenon::Metadata>(&json).unwrap(), *session.metadata());
    }
}
