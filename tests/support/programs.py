"""Build and run C and C++ programs against saved artifacts."""

import subprocess

from tests.support.building import WARNINGS, run

LANGUAGES = {"c": ["cc", "-std=c99"], "cpp": ["c++", "-std=c++11"]}


def build(folder, source, language="c", flags=()):
    """Link with every object in the folder, and with libm alone."""
    path = folder / f"main.{language}"
    path.write_text(
        f"#define _DEFAULT_SOURCE 1\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n{source}"
    )
    command = [*LANGUAGES[language], *WARNINGS, *flags, path, *sorted(folder.glob("*.o")), "-lm", "-o", folder / "main"]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def output(folder, source, language="c", flags=()):
    built = build(folder, source, language, flags)
    assert built.returncode == 0, built.stderr
    return run(folder / "main", cwd=folder)
