"""`tenon info`, and the files that `--inputs` and `--expected` take, as their own libraries write
them."""

import subprocess

import numpy as np
import onnx
import pytest
import safetensors.numpy
import tenon

A, B = np.float32([[1, -2], [-3, 4]]), np.float32([10, 20])
ONE = "tenon 1 graph(a: f32[n, 2]) opset 17 { y = Neg(a); return y }"
TWO = """tenon 1 graph(a: f32[n, 2], "b=": f32[2]) opset 17 {
    s = Sub(a, "b="); y = Neg(a); return s, y }"""


def command(words):
    done = subprocess.run(
        [tenon.commands.PROGRAM, *words.split()], capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "one.txt").write_text(ONE)
    (tmp_path / "two.txt").write_text(TWO)
    for name, array in {"a": A, "b": B, "y": -A, "k=v": A}.items():
        np.save(f"{name}.npy", array)
    np.savez("unnamed.npz", A)
    safetensors.numpy.save_file({"a": A, "b=": B}, "in.safetensors")
    safetensors.numpy.save_file({"s": A - B, "y": -A}, "out.safetensors")
    # The length of this header, with which the file starts, is the signature of a zip archive.
    header = b'{"a":{"dtype":"F32","shape":%s,"data_offsets":[0,%d]}}' % (
        str(list(A.shape)).encode(),
        A.nbytes,
    )
    (tmp_path / "pk.safetensors").write_bytes(b"PK" + bytes(6) + header.ljust(0x4B50) + A.tobytes())
    for folder, arrays in {
        "by_place": {"input": [(A, ""), (B, "other")], "output": [(A - B, ""), (-A, "")]},
        "by_name": {"input": [(B, "b="), (A, "a")], "output": [(-A, "y"), (A - B, "s")]},
    }.items():
        (tmp_path / folder).mkdir()
        for role, listed in arrays.items():
            for index, (array, name) in enumerate(listed):
                tensor = onnx.numpy_helper.from_array(array, name)
                onnx.save_tensor(tensor, f"{folder}/{role}_{index}.pb")
    return tmp_path


@pytest.mark.parametrize(
    "words",
    [
        "one.txt --inputs a.npy --expected y.npy",
        "one.txt --inputs pk.safetensors --expected y.npy",
        "one.txt --inputs k=v.npy --expected y=y.npy",
        "one.txt --inputs unnamed.npz --expected y=out.safetensors",
        "one.txt --inputs by_place/input_0.pb --expected by_name/output_0.pb",
        "two.txt --inputs a=k=v.npy --inputs b==b.npy --expected out.safetensors",
        "two.txt --inputs in.safetensors --expected by_name",
        "two.txt --inputs by_place --expected by_place",
        "two.txt --inputs by_name --expected y=y.npy --expected s=by_place",
    ],
)
def test_each_kind_of_file_serves(files, words):
    status, said = command(f"verify {words}")
    assert status == 0 and "`y`: right, equal" in said, said


def test_a_file_that_does_not_fit_is_named_with_the_cause(files):
    (files / "empty").mkdir()
    (files / "words.txt").write_text("1.0, 2.0\n")
    for name in ("in.safetensors", "a.npy", "by_place/input_0.pb"):
        (files / f"cut{name[-3:]}").write_bytes((files / name).read_bytes()[:-3])
    onnx.save_tensor(onnx.numpy_helper.from_array(np.array(["a"], object)), "text.pb")
    for words, cause in [
        ("verify one.txt --inputs a.npy --expected a.npy", "`y`: WRONG"),
        ("run two.txt --inputs a.npy", "a.npy: its array has no name, and the model has the inp"),
        ("run two.txt --inputs a=a.npy", "input `b=` is missing"),
        ("run one.txt --inputs a.npy --inputs a=y.npy", "input `a` is given twice"),
        ("run one.txt --inputs a=absent.npy", "absent.npy: No such file"),
        ("run one.txt --inputs a=out.safetensors", "none of its 2 arrays is `a`"),
        ("run one.txt --inputs by_place", "input_1.pb: is for no input"),
        ("run one.txt --inputs empty", "empty: has no `input_0.pb`"),
        ("run one.txt --inputs words.txt", "words.txt: is cut short, or is none of `.npz`"),
        ("run one.txt --inputs cut.pb", "cut.pb: is cut short"),
        ("run one.txt --inputs cutors", "is a damaged safetensors file"),
        ("run one.txt --inputs cutnpy", "takes 16 bytes, but the data has 13"),
        ("run one.txt --inputs text.pb", "element type string is not supported"),
        ("run one.txt --inputs a=a.npy --outputs a.npy", "a.npy"),
        ("run two.txt --inputs by_name --outputs by_name/input_1.pb", "input_1.pb"),
    ]:
        status, said = command(words)
        assert status == 1 and cause in said, (words, said)


def test_info_counts_what_the_file_holds(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17], metadata_props: ["labels": "a,b"]>
        g (float[n, 2] x, bool go, float[2] w) => (float[] y, float[n, 2] z) <float[2] w = {1, 2}> {
          c = Constant<value = int64[3] {1, 2, 3}>()
          y = Add(x, w)
          z = If(go) <then_branch = t () => (float[n, 2] a) { a = Add(x, x) },
                      else_branch = e () => (float[n, 2] b) { b = Neg(x) }>
        }"""
    )
    info = tenon.info(model.SerializeToString())
    assert info["missing"] == [] and info["free_sizes"] == ["n"]
    assert (info["format"], info["ir_version"], info["opsets"]) == ("onnx", 8, {"ai.onnx": 17})
    assert [port["name"] for port in info["inputs"] + info["overridable"]] == ["x", "go", "w"]
    assert info["outputs"][0] == {"name": "y", "type": "f32", "shape": ["n", 2]}
    assert info["operators"] == {"Add": 2, "Constant": 1, "If": 1, "Neg": 1}
    assert info["weight_bytes"] == {"f32": 8, "i64": 24}
    assert info["metadata"]["model"]["properties"] == [["labels", "a,b"]]
    assert tenon.info(ONE.encode())["operators"] == {"Neg": 1}


def test_info_says_all_that_keeps_a_model_from_running(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17, "acme" : 2]>
        g (string[n] words) => (float[n] y) { [first] y = acme.Embed(words, table) }"""
    )
    model.doc_string = "two\nlines\x1b[2J"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(512, "f"), "table"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="table.bin")
    (tmp_path / "table.bin").unlink()
    status, said = command(f"info {tmp_path}/m.onnx")
    assert status == 0
    for part in [
        "`words` string[n]",
        "acme 2, ai.onnx 17",
        "1 acme::Embed",
        "2.0 KiB of f32",
        r"description: two\nlines\u{1b}[2J",
        "Tenon cannot run it",
        "acme::Embed (opset 2) at `first`",
        "input `words`: element type string is not supported",
        "external data `table.bin`: is absent",
    ]:
        assert part in said, said
    with pytest.raises(tenon.TenonError, match="is not an ONNX model"):
        tenon.info(b"no model")
