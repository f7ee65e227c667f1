"""Packs what Cargo has built: package.py BUILT_FOLDER OUT_FOLDER. `scripts/package` calls it."""

import base64
import hashlib
import os
import platform
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]

METADATA = f"""Metadata-Version: 2.4
Name: tenon
Version: {VERSION}
Summary: A plugin host for ONNX models
License-Expression: Apache-2.0
License-File: LICENSE
Requires-Python: >=3.11
Requires-Dist: numpy>=1.24
Description-Content-Type: text/markdown

"""


def program_files(built: Path) -> dict[str, Path]:
    """The command, and the plugins where it looks for them."""
    files = {"tenon": built / "tenon"}
    for manifest in sorted((ROOT / "manifests").glob("*.toml")):
        files[f"plugins/{manifest.name}"] = manifest
        if library := tomllib.loads(manifest.read_text())["plugin"].get("library"):
            files[f"plugins/lib{library}.so"] = built / f"lib{library}.so"
    return files


def write_archive(built: Path, folder: Path) -> None:
    name = f"tenon-{VERSION}-{platform.machine()}-linux"
    papers = {paper: ROOT / paper for paper in ("README.md", "CHANGELOG.md", "LICENSE", "docs")}
    with tarfile.open(folder / f"{name}.tar.gz", "w:gz", compresslevel=1) as archive:
        for inside, path in (program_files(built) | papers).items():
            archive.add(path, f"{name}/{inside}")


def write_wheel(built: Path, folder: Path) -> None:
    # It runs on any system whose C library is as new as the one that it was linked against.
    glibc = platform.libc_ver()[1].replace(".", "_")
    tag, info = f"cp311-abi3-manylinux_{glibc}_{platform.machine()}", f"tenon-{VERSION}.dist-info"
    sources = (ROOT / "host/python/tenon").glob("*.*")
    files = {f"tenon/{path.name}": path for path in sorted(sources)}
    files |= {f"tenon/bin/{inside}": path for inside, path in program_files(built).items()}
    files["tenon/_native.abi3.so"] = built / "libtenon_python.so"
    files[f"{info}/licenses/LICENSE"] = ROOT / "LICENSE"
    texts = {
        "METADATA": METADATA + (ROOT / "README.md").read_text(),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: tenon\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": "[console_scripts]\ntenon = tenon.__main__:main\n",
    }
    path = folder / f"tenon-{VERSION}-{tag}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        for inside, source in files.items():
            wheel.write(source, inside)
        for name, text in texts.items():
            wheel.writestr(f"{info}/{name}", text)
        record = ""
        for entry in wheel.infolist():
            digest = base64.urlsafe_b64encode(hashlib.sha256(wheel.read(entry)).digest())
            record += f"{entry.filename},sha256={digest.decode().rstrip('=')},{entry.file_size}\n"
        wheel.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")


def main(built: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as drafts:
        write_archive(built, Path(drafts))
        write_wheel(built, Path(drafts))
        for draft in sorted(Path(drafts).iterdir()):
            os.replace(draft, out / draft.name)
            print(out / draft.name)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
