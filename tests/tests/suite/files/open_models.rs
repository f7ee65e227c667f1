//! Once a session has opened, nothing that happens to its files matters.

use std::fs::{self, File};
use std::path::Path;

use tenon::{Choices, Session, Tensor};
use tenon_tests::{Sandbox, failure, printed, test_python};

/// One size is read into memory, and the other is copied and mapped.
const SIZES: [usize; 2] = [2_000, 200_000];

/// Writes `y = x + w` in the format that the name stands for, with every `w` the same number.
fn save(sandbox: &Sandbox, name: &str, size: usize, w: f32) {
    let body = format!("w: f32[{size}] = {w}; y: f32[{size}] = Add(x, w); return y");
    sandbox.write("source", format!("tenon 1 graph(x: f32[n]) opset 17 {{ {body} }}"));
    let command = if name.ends_with(".tenon") { "compile" } else { "opt" };
    printed(sandbox.tenon().args([command, "source", "-o", name]));
}

fn last_output(session: &Session) -> f32 {
    let outputs = session.run(&[("x", Tensor::new([1], &[1f32]).unwrap())]).unwrap();
    outputs[0].1.to_vec::<f32>().unwrap().pop().unwrap()
}

/// Opens `model`, whose answer is 3, and then spoils `file` in place, in three ways.
fn spoil(model: &Path, file: &Path, other: &[u8]) {
    let sessions = [(); 3].map(|()| Session::load(model, &Choices::default()).unwrap());
    fs::write(file, other).unwrap();
    assert_eq!(last_output(&sessions[0]), 3., "{file:?} was saved over");
    File::create(file).unwrap();
    assert_eq!(last_output(&sessions[1]), 3., "{file:?} was cut short");
    fs::remove_file(file).unwrap();
    assert_eq!(last_output(&sessions[2]), 3., "{file:?} was deleted");
}

#[test]
fn a_model_or_a_bundle_that_is_saved_over_changes_no_result() {
    let sandbox = Sandbox::default();
    for (size, kind) in SIZES.into_iter().flat_map(|size| [(size, "onnx"), (size, "tenon")]) {
        let [open, other] = ["open", "other"].map(|name| format!("{name}.{kind}"));
        save(&sandbox, &open, size, 2.);
        save(&sandbox, &other, size, 5.);
        spoil(&sandbox.path(&open), &sandbox.path(&open), &fs::read(sandbox.path(other)).unwrap());
    }
}

/// Saves `m.onnx` again with its weights in the file `weights`, and a stated length of zero.
fn move_weights_out(sandbox: &Sandbox) {
    let script = "import onnx\n\
        onnx.save(onnx.load('m.onnx'), 'm.onnx', save_as_external_data=True, location='weights')\n\
        model = onnx.load('m.onnx', load_external_data=False)\n\
        (length,) = [it for it in model.graph.initializer[0].external_data if it.key == 'length']\n\
        length.value = '0'\n\
        onnx.save(model, 'm.onnx')\n\
        import onnxruntime\n\
        assert onnxruntime.InferenceSession('m.onnx').run(None, {'x': [1]})[0][-1] == 3";
    printed(sandbox.command(&test_python()).args(["-c", script]));
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn external_data_of_no_stated_length_is_read_whole_and_then_safe() {
    for size in SIZES {
        let sandbox = Sandbox::default();
        save(&sandbox, "m.onnx", size, 2.);
        move_weights_out(&sandbox);
        let said = failure(sandbox.tenon().args(["run", "m.onnx", "--outputs=weights"]));
        assert!(said.contains("which would be lost"), "{said}");
        spoil(&sandbox.path("m.onnx"), &sandbox.path("weights"), &vec![0; size * 4]);
    }
}

#[test]
fn the_users_own_file_is_mapped_only_on_request() {
    let sandbox = Sandbox::default();
    save(&sandbox, "m.onnx", SIZES[1], 2.);
    let path = sandbox.path("m.onnx").canonicalize().unwrap();
    for map_weights in [false, true] {
        let mut choices = Choices::default();
        choices.map_weights = map_weights;
        let session = Session::load(&path, &choices).unwrap();
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        assert_eq!(maps.contains(path.to_str().unwrap()), map_weights);
        assert_eq!(last_output(&session), 3.);
    }
    printed(sandbox.tenon().args(["run", "m.onnx", "--map-weights"]));
}

#[test]
fn a_model_opens_where_no_copy_can_be_written() {
    let sandbox = Sandbox::default();
    save(&sandbox, "m.onnx", SIZES[1], 2.);
    assert!(printed(&mut sandbox.shell("ulimit -f 4; tenon run m.onnx")).contains("f32[200000]"));
}

#[test]
fn a_huge_file_of_another_kind_is_refused_without_a_copy() {
    let sandbox = Sandbox::default();
    File::create(sandbox.path("huge")).unwrap().set_len(1 << 40).unwrap();
    assert!(failure(sandbox.tenon().args(["run", "huge"])).contains("those end at 2 GiB"));
}
