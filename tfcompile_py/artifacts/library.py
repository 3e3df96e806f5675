"""Link an object into a shared library. Nothing else needs a C compiler."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.errors import ArtifactError


def library_name(artifact: Artifact) -> str:
    triple = artifact.targets[0].triple
    if "windows" in triple or "mingw" in triple:
        return f"{artifact.name}.dll"
    return f"lib{artifact.name}.{'dylib' if 'apple' in triple else 'so'}"


def link_shared(artifact: Artifact) -> bytes:
    """Link with $CC, or else `cc`."""
    assert artifact.code is not None
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    way_out = f"set CC to a C compiler for {artifact.targets[0].triple}, or link {artifact.name}.o yourself"
    name = library_name(artifact)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.o").write_bytes(artifact.code)
        # macOS records this path in the library, so it is relative.
        command = [*compiler, "-shared", "model.o", "-lm", "-o", f"./{name}"]
        try:
            linked = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise ArtifactError(
                f"a shared library needs a C compiler, and {compiler[0]!r} cannot be run ({error.strerror}); {way_out}"
            ) from error
        if linked.returncode:
            raise ArtifactError(f"{compiler[0]} cannot link the shared library; {way_out}\n{linked.stderr.strip()}")
        return Path(folder, name).read_bytes()
