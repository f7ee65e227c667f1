"""Installs a plugin's pip, conda-forge and Cargo packages into a folder, for `tenon setup`."""

import argparse
import asyncio
import hashlib
import json
import os
import shutil
import struct
import subprocess
import sys
import venv
from pathlib import Path
from typing import NoReturn

# What installs conda packages on a machine that has no conda.
CONDA_TOOLS = ["py-rattler==0.30.*", "patchelf==0.19.*"]

LIBSTDCXX = "libstdc++.so.6"
# From elf.h.
SHT_DYNSYM, STB_WEAK, STB_GNU_UNIQUE = 11, 2, 10


def make_venv(folder: Path, requirements: list[str], work: Path) -> Path:
    """Makes a virtual environment that holds the requirements, and returns its Python."""
    venv.create(folder, symlinks=True, with_pip=True)
    python = folder / "bin" / "python"
    pip = ["-I", "-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]
    # In another folder, a requirement's name could be taken for a file that lies there.
    subprocess.run([python, *pip, *requirements], check=True, cwd=work)
    return python


async def install_conda(prefix: Path, specs: list[str], cache: Path) -> None:
    """Installs from conda-forge alone. Runs only in the environment that has CONDA_TOOLS."""
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=cache / "packages",
        execute_link_scripts=False,
        show_progress=False,
    )


def patchelf(*arguments: str | Path) -> str:
    """Runs the patchelf that is installed beside this Python, and returns what it prints."""
    program = Path(sys.executable).with_name("patchelf")
    return subprocess.check_output([program, *arguments], text=True)


def is_elf(path: Path) -> bool:
    """Tells a real library from a link to one, and from a linker script."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def weaken_unique_symbols(library: Path) -> None:
    """A process has one of each unique symbol, even among libraries that are loaded apart.

    Two copies of libstdc++ would then share half of their locales' tables, and crash.
    """
    data = bytearray(library.read_bytes())
    start, step, count = struct.unpack_from("<40xQ10xHH", data)
    for header in range(start, start + step * count, step):
        kind, offset, size, entry = struct.unpack_from("<4xI16xQQ16xQ", data, header)
        if kind != SHT_DYNSYM:
            continue
        for info in range(offset + 4, offset + size, entry):
            if data[info] >> 4 == STB_GNU_UNIQUE:
                data[info] = STB_WEAK << 4 | data[info] & 15
    library.write_bytes(data)


def make_libstdcxx_private(lib: Path) -> None:
    """Renames the bundled libstdc++ after its contents.

    A process loads one library for each soname. Under the usual name, the system's older copy
    would be used whenever something else had loaded it first.
    """
    bundled = (lib / LIBSTDCXX).resolve()
    if not bundled.exists():
        return
    private = f"libstdc++-{hashlib.sha256(bundled.read_bytes()).hexdigest()[:8]}.so.6"
    patchelf("--set-soname", private, bundled.rename(lib / private))
    weaken_unique_symbols(lib / private)
    for link in lib.glob("libstdc++.so*"):
        link.unlink()
    for library in filter(is_elf, list(lib.rglob("*.so*"))):
        if LIBSTDCXX in patchelf("--print-needed", library).split():
            patchelf("--replace-needed", LIBSTDCXX, private, library)


def conda_process(prefix: Path, specs: list[str], work: Path) -> NoReturn:
    """Installs conda packages, and ends the process without shutting Python down.

    rattler's threads cannot be stopped, and may crash an interpreter that is shutting down.
    """
    try:
        asyncio.run(install_conda(prefix, specs, work))
        # A runtime with its own Python runs in that process, and is never loaded into another.
        if not (prefix / "bin" / "python").exists():
            make_libstdcxx_private(prefix / "lib")
    except Exception as error:  # noqa: BLE001 - rattler's errors share no narrower base.
        reason = str(error).strip()
        print(f"cannot install {', '.join(specs)}: {reason}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)


def copy_crates(folder: Path, crates: list[str], work: Path) -> None:
    """Copies each crate's source to `folder/NAME`. Cargo fetches it, and builds nothing."""
    if shutil.which("cargo") is None:
        sys.exit(f"cannot fetch {', '.join(crates)}: `cargo` is not on the PATH")
    versions = dict(crate.split() for crate in crates)
    lines = ["[workspace]", "[package]", 'name = "fetch"', 'edition = "2021"']
    lines += ["[lib]", 'path = "unused.rs"', "[dependencies]"]
    for name, version in versions.items():
        lines.append(f'{name} = {{ version = "={version}", default-features = false }}')
    (work / "Cargo.toml").write_text("\n".join(lines))
    listing = subprocess.check_output(["cargo", "metadata", "-q", "--format-version=1"], cwd=work)
    for package in json.loads(listing)["packages"]:
        if versions.get(package["name"]) == package["version"].partition("+")[0]:
            shutil.copytree(Path(package["manifest_path"]).parent, folder / package["name"])


def make_links(prefix: Path, links: dict[str, str]) -> None:
    """Gives fixed names to paths that vary, such as those with Python's version in them."""
    for name, pattern in links.items():
        targets = list(prefix.glob(pattern))
        if len(targets) != 1:
            sys.exit(f"cannot link {name}: {pattern} matches {len(targets)} paths, not one")
        link = prefix / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(targets[0], link.parent))


def main() -> None:
    """Installs what the command line lists."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="the folder to install into")
    parser.add_argument("work", type=Path, help="a folder that is removed afterwards")
    parser.add_argument("--pip", nargs="*", default=[])
    parser.add_argument("--conda", nargs="*", default=[])
    parser.add_argument("--crates", nargs="*", default=[])
    parser.add_argument("--links", type=json.loads, default={}, help="a JSON object")
    parser.add_argument("--have-tools", action="store_true", help="this Python has CONDA_TOOLS")
    args = parser.parse_args()

    if args.have_tools:
        conda_process(args.prefix, args.conda, args.work)
    if args.conda:
        python = make_venv(args.work / "tools", CONDA_TOOLS, args.work)
        subprocess.run([python, "-I", *sys.argv, "--have-tools"], check=True)
    if args.pip:
        make_venv(args.prefix, args.pip, args.work)
    if args.crates:
        copy_crates(args.prefix / "crates", args.crates, args.work)
    make_links(args.prefix, args.links)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)  # The command has said what went wrong.
    except OSError as failure:
        sys.exit(str(failure))
