"""Has Cargo build Tenon for Hatchling, which makes the wheel. `pyproject.toml` names this file.

TENON_BUILD_PROFILE is Cargo's profile. With TENON_BUILD_GLIBC, such as 2.28, Zig links against that
version of the C library, and the wheel is for every system that has it. Without, it is for this
machine.
"""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent.parent


def build(profile: str, glibc: str | None) -> Path:
    """Gives the folder of what Cargo has built."""
    if not shutil.which("cargo"):
        sys.exit("Building Tenon needs Rust: no `cargo` is on the path.")
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).absolute()
    command: list[str | Path] = ["cargo", "build"]
    environment = dict(os.environ)
    if glibc:
        triple = f"{platform.machine()}-unknown-linux-gnu"
        program = Path(sysconfig.get_path("scripts"), "cargo-zigbuild")
        command = [program, "zigbuild", f"--target={triple}.{glibc}"]
        environment["CARGO_ZIGBUILD_PYTHON_PATH"] = sys.executable
        target /= triple
    command += ["--locked", f"--profile={profile}", f"--manifest-path={ROOT}/Cargo.toml"]
    # The dev profile shares the tests' build, and other packages would mean other features.
    command += ["--workspace"] if profile == "dev" else ["--workspace", "--exclude=tenon-test*"]
    subprocess.run(command, check=True, env=environment)
    return target / ("debug" if profile == "dev" else profile)


def program_files(built: Path) -> dict[str, Path]:
    """The command and the provider, and the plugins where both look for them."""
    files = {name: built / name for name in ("tenon", "libtenon_provider.so")}
    for manifest in sorted((ROOT / "manifests").glob("*.toml")):
        files[f"plugins/{manifest.name}"] = manifest
        if library := tomllib.loads(manifest.read_text())["plugin"].get("library"):
            files[f"plugins/lib{library}.so"] = built / f"lib{library}.so"
    return files


class CargoHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit("Tenon has no editable install: its package holds what Cargo builds.")
        glibc = os.environ.get("TENON_BUILD_GLIBC")
        built = build(os.environ.get("TENON_BUILD_PROFILE", "release"), glibc)
        files = {f"bin/{inside}": path for inside, path in program_files(built).items()}
        files["_native.abi3.so"] = built / "libtenon_python.so"
        build_data["force_include"] |= {str(it): f"tenon/{inside}" for inside, it in files.items()}
        system = f"manylinux_{glibc.replace('.', '_')}" if glibc else "linux"
        build_data |= {"tag": f"cp311-abi3-{system}_{platform.machine()}", "pure_python": False}
