"""Runs clang-tidy for .ci/lint, skipping each source that has passed before as it now stands.

Usage, under env/run in the checkout's root: tidy.py CLANG_TIDY CACHE_FOLDER FILE...
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path.cwd()
BUILD = os.environ["RIATA_BUILD_DIR"]
INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


def with_includes(source: Path) -> list[Path]:
    """The source and every header of this project that it reaches."""
    found = [source]
    for file in found:
        for name in INCLUDE.findall(file.read_text()):
            for folder in (file.parent, ROOT / "src", ROOT / "tests/unit", ROOT / "tests"):
                header = (folder / name).resolve()
                if header.is_file() and header not in found:
                    found.append(header)
    return found


def sources_to_check(files: set[Path], inputs: dict[Path, list[Path]]) -> list[Path]:
    """The files that this build compiles, and for each other header one source that includes it."""
    sources = sorted(files & inputs.keys())
    for header in sorted(files - inputs.keys()):
        users = [source for source in inputs if header in inputs[source]]
        if users and not set(users) & set(sources):
            sources.append(min(users, key=lambda source: source.stem != header.stem))
    return sources


def compile_commands() -> dict[Path, dict[str, str]]:
    """One for each source. Apart from its batch of the unity build, a missing #include shows."""
    entries = {}
    for entry in json.loads(Path(BUILD, "compile_commands.json").read_text()):
        file = entry["file"]
        compiler = entry["command"].partition(" -o ")[0]
        for name in INCLUDE.findall(Path(file).read_text()) if "/Unity/" in file else [file]:
            if name.endswith(".cpp"):
                command = f"{compiler} -c {shlex.quote(name)}"
                entries[Path(name).resolve()] = entry | {"file": name, "command": command}
    return entries


def main() -> int:
    tidy, cache, *names = sys.argv[1:]
    Path(cache).mkdir(exist_ok=True)
    entries = compile_commands()
    plain = Path(BUILD, "tidy")
    plain.mkdir(exist_ok=True)
    (plain / "compile_commands.json").write_text(json.dumps(list(entries.values())))
    inputs = {source: with_includes(source) for source in entries}
    sysroot = subprocess.check_output([os.environ["CXX"], "-print-sysroot"], text=True).strip()
    flags = [f"--sysroot={sysroot}", "-Wno-everything"]
    command = [tidy, "--quiet", "-p", str(plain), *(f"--extra-arg={flag}" for flag in flags)]
    settings = subprocess.check_output([tidy, "--version"]) + Path(".clang-tidy").read_bytes()

    def passes(source: Path) -> bool:
        # Without the checkout's own paths, so that all checkouts share their results.
        compile_command = entries[source]["command"].replace(BUILD, "").replace(str(ROOT), "")
        contents = [file.read_bytes() for file in inputs[source]]
        key = hashlib.sha256(b"\0".join([settings, compile_command.encode(), *contents]))
        stamp = Path(cache, key.hexdigest())
        if stamp.exists():
            return True
        result = subprocess.run([*command, entries[source]["file"]], capture_output=True, text=True)
        if result.returncode == 0:
            stamp.touch()
        else:
            print((result.stdout or result.stderr).replace(f"{BUILD}/source/", ""), flush=True)
        return result.returncode == 0

    sources = sources_to_check({Path(name).resolve() for name in names}, inputs)
    jobs = int(os.environ.get("RIATA_BUILD_JOBS", min(8, len(os.sched_getaffinity(0)))))
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(passes, sources))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
