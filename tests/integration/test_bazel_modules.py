"""The example builds with modules, on each Bazel whose conda environment TFCOMPILE_PY_BAZELS lists.

Nothing is downloaded, so the registry's modules are stand-ins. Bazel 7 has the real C++ rules built in, and the
stand-in for rules_cc only names them. Bazel 9 has none, so there it calls the compiler itself.
"""

import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.integration.test_examples import SCORES
from tests.support.building import EXAMPLES, run

ENVIRONMENTS = [Path(each) for each in os.environ.get("TFCOMPILE_PY_BAZELS", "").split(os.pathsep) if each]
BUILT_IN_RULES = {"cc/BUILD": "", "cc/defs.bzl": (EXAMPLES / "bazel/native_rules/cc/defs.bzl").read_text()}
PLAIN_RULES = {
    "cc/BUILD": 'load(":defs.bzl", "alias_")\n'
    'alias_(name = "current_cc_toolchain", visibility = ["//visibility:public"])',
    "cc/cc_library.bzl": 'load(":defs.bzl", _library = "cc_library")\ncc_library = _library',
    "cc/defs.bzl": """
_FILES = attr.label_list(allow_files = True)
_ATTRIBUTES = {"srcs": _FILES, "hdrs": _FILES, "deps": _FILES, "linkopts": attr.string_list()}

def _binary(ctx):
    program, files = ctx.actions.declare_file(ctx.label.name), ctx.files.srcs + ctx.files.deps
    flags = ["-I" + file.dirname if file.extension == "h" else file.path for file in files]
    ctx.actions.run(
        executable = "c++", arguments = flags + ["-o", program.path], inputs = files, outputs = [program],
        use_default_shell_env = True)
    return [DefaultInfo(executable = program)]

def _library(ctx):
    return [DefaultInfo(files = depset(ctx.files.srcs + ctx.files.hdrs))]

def _alias(ctx):
    return [platform_common.ToolchainInfo(cc = struct(cpu = "k8", target_gnu_system_name = "local"))]

cc_binary = rule(_binary, attrs = _ATTRIBUTES, executable = True)
cc_library = rule(_library, attrs = _ATTRIBUTES)
alias_ = rule(_alias)
""",
}


def stand_ins(environment, folder):
    """Write a module for each that Bazel itself depends on, and return the flags that select them."""
    with zipfile.ZipFile(environment / "bin/bazel-real") as bazel:
        needed = bazel.read("embedded_tools/MODULE.bazel").decode()
        bazel.extractall(folder, [name for name in bazel.namelist() if name.startswith("platforms/")])
    names = re.findall(r'bazel_dep\(name = "([^"]*)"(?!.*repo_name = None)', needed)
    files = {f"{name}/MODULE.bazel": f'module(name = "{name}")\n' for name in names}
    rules = BUILT_IN_RULES if "local_config_cc" in needed else PLAIN_RULES
    files |= {f"rules_cc/{name}": text for name, text in rules.items()}
    files["platforms/MODULE.bazel"] += (
        'use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")'
    )
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return [f"--registry={folder.as_uri()}", *(f"--override_module={name}={folder / name}" for name in names)]


@pytest.mark.slow
@pytest.mark.parametrize("environment", ENVIRONMENTS, ids=lambda path: path.name)
def test_the_example(environment, tmp_path):
    for name in "bazel", "model":
        shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns("bazel-*", "WORKSPACE"))
    startup = ["--batch", "--host_jvm_args=-XX:TieredStopAtLevel=1", f"--output_base={tmp_path / 'output'}"]
    startup += [f"--output_user_root={environment / 'share/bazel'}"]  # Only from there do its tools find libraries.
    flags = [
        *stand_ins(environment, tmp_path / "modules"),
        f"--override_module=tfcompile_py={run('tfcompile-py', '--bazel_dir').strip()}",
        *("--repository_disable_download", "--noenable_workspace"),
    ]
    build = [environment / "bin/bazel-real", *startup, "build", *flags, "//:score"]
    run(*build, cwd=tmp_path / "bazel", JAVA_HOME=environment / "lib/jvm")
    assert run(tmp_path / "bazel/bazel-bin/score") == SCORES
