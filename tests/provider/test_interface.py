"""The provider with the oldest ONNX Runtime that it supports, in C++, and with an older one."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import numpy as np
from sessions import library

HERE = Path(__file__).parent
BINDINGS = HERE.parents[1] / "host/provider/src/ort"
OLDEST = Path(os.environ["TENON_TEST_ONNXRUNTIME"])
HEADERS = f"-I{OLDEST}/include/onnxruntime/core/session"


def test_the_bindings_have_the_headers_layout():
    functions = re.findall(r"^ +(\d+) (\w+)\(", (BINDINGS / "api.rs").read_text(), re.MULTILINE)
    fields = [("OrtApi", name, position) for position, name in functions]
    tables = re.findall(
        r"pub struct (\w+) \{(.*?)\n\}", (BINDINGS / "tables.rs").read_text(), re.DOTALL
    )
    for table, body in tables:
        names = re.findall(r"pub (\w+):", body)
        fields += [(table, name, position) for position, name in enumerate(names)]
    assert len(functions) > 50 and len(tables) == 4
    source = "#include <stddef.h>\n#include <onnxruntime_c_api.h>\n"
    for table, name, position in fields:
        source += f'_Static_assert(offsetof({table}, {name}) == 8 * {position}, "{name}");\n'
    for table, body in tables[:3]:
        source += f'_Static_assert(sizeof({table}) == 8 * {body.count("pub ")}, "{table}");\n'
    command = ["cc", "-fsyntax-only", HEADERS, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def test_a_program_in_cpp_uses_the_provider(tmp_path):
    program, case = tmp_path / "classify", Path(os.environ["TENON_ZOO"], "resnet18")
    link = [f"-L{OLDEST}/lib", f"-Wl,-rpath,{OLDEST}/lib", "-lonnxruntime"]
    command = ["c++", "-std=c++17", HEADERS, HERE / "classify.cpp", "-o", program, *link]
    subprocess.run(command, check=True)
    (image,), (expected,) = (np.load(case / it).values() for it in ("inputs.npz", "expected.npz"))
    scores = subprocess.check_output(
        [program, library(), case / "model.onnx"], input=image.tobytes()
    )
    got = np.frombuffer(scores, np.float32)
    np.testing.assert_allclose(got, expected.ravel(), atol=1e-4 * np.abs(expected).max())


def test_a_release_that_is_too_old_is_told_so():
    """The stand-in has no more of the interface than release 1.23 would let the provider use."""
    pointer, messages = ctypes.c_void_p, []

    def table(*functions):
        return (pointer * len(functions))(*(ctypes.cast(it, pointer) for it in functions))

    @ctypes.CFUNCTYPE(pointer, ctypes.c_int, ctypes.c_char_p)
    def create_status(_code, message):
        messages.append(message.decode())
        return 1234

    api, version = table(create_status), ctypes.create_string_buffer(b"1.23.2")
    get_api = ctypes.CFUNCTYPE(pointer, ctypes.c_uint32)(
        lambda wanted: ctypes.addressof(api) if wanted <= 23 else None
    )
    get_version = ctypes.CFUNCTYPE(pointer)(lambda: ctypes.addressof(version))
    create = ctypes.CDLL(library()).CreateEpFactories
    assert create(b"tenon", table(get_api, get_version), None, None, None, None) == 1234
    assert messages == ["Tenon's provider needs ONNX Runtime 1.24 or later, and this is 1.23.2"]
