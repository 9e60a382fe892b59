"""bundle.py PREFIX FOLDER: copies the fetched libraries that those in FOLDER need to there.

They get names of their own, since the process may hold the system's libraries of the usual names.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

# PyTorch has loaded these, and a process must have only one of each.
SHARED = ("libstdc++", "libgcc_s", "libgomp", "libcuda")


def patchelf(library: Path, *words: str) -> str:
    return subprocess.check_output(["patchelf", *words, library], text=True)


def suit_older_runtime(library: Path) -> None:
    """GCC 14 calls __cxa_call_terminate, which older runtimes lack. std::terminate does as well."""
    newer, older = b"CXXABI_1.3.15\0", b"CXXABI_1.3.13\0"
    # The ELF hashes of those names.
    hashes = [(0x0AFD17F5 - less).to_bytes(4, "little") for less in (0, 2)]
    content = library.read_bytes()
    if newer in content:
        library.write_bytes(content.replace(newer, older, 1).replace(hashes[0], hashes[1], 1))
        patchelf(library, "--clear-symbol-version", "__cxa_call_terminate")
        names = library.with_name("names")
        names.write_text("__cxa_call_terminate _ZSt9terminatev\n")
        patchelf(library, "--rename-dynamic-symbols", str(names))
        names.unlink()


def copy_licences(prefix: Path, library: Path, folder: Path) -> None:
    for record in (prefix / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if str(library.relative_to(prefix)) in package["files"]:
            texts = Path(package["extracted_package_dir"]) / "info/licenses"
            shutil.copytree(texts, folder / "licences" / record.stem, dirs_exist_ok=True)


def bundle(prefix: Path, folder: Path, library: Path) -> None:
    for name in patchelf(library, "--print-needed").split():
        source, copy = prefix / "lib" / name, folder / name.replace("lib", "libtemper-", 1)
        if name.startswith(SHARED) or not source.exists():
            continue
        patchelf(library, "--replace-needed", name, copy.name)
        if not copy.exists():
            # OpenSSL and libcurl would read settings from a temporary folder that anyone can make.
            place = bytes(prefix)
            copy.write_bytes(
                source.read_bytes().replace(place, b"/dev/null".ljust(len(place), b"/"))
            )
            suit_older_runtime(copy)
            patchelf(copy, "--set-soname", copy.name, "--set-rpath", "$ORIGIN")
            copy_licences(prefix, source.resolve(), folder)
            bundle(prefix, folder, copy)


if __name__ == "__main__":
    prefix, folder = (Path(word).resolve() for word in sys.argv[1:])
    for library in list(folder.glob("*.so")):
        bundle(prefix, folder, library)
