"""tf_library, in the shape of TensorFlow's macro of that name."""

load("@rules_cc//cc:defs.bzl", "cc_library")

_X86_LEVELS = "x86-64,x86-64-v3,x86-64-v4"

# These shape upstream's runtime, tests and logs, none of which exists here.
_IGNORED = [
    "debug_info",
    "enable_tracemes",
    "enable_xla_hlo_profiling",
    "freeze_saver",
    "gen_benchmark",
    "gen_compiler_log",
    "gen_test",
    "include_standard_runtime_deps",
    "mlir_components",
    "xla_flags",
]

def _target_flags(toolchain_info, flags):
    """The toolchain's target, for any of its CPUs, since Bazel shares outputs between machines."""
    toolchain = getattr(toolchain_info, "cc", toolchain_info)  # Before Bazel 5, the two were one provider.
    named = " ".join(flags)
    triple = toolchain.target_gnu_system_name
    if "--target_triple" in named:
        return []
    found = ["--target_triple=" + triple] if "-" in triple else []
    if toolchain.cpu == "k8" and "--target_cpu" not in named and "--target_features" not in named:
        found.append("--target_cpu=" + _X86_LEVELS)
    return found

def _compile_model(ctx):
    flags = [piece for flag in ctx.attr.flags for piece in ctx.tokenize(flag)]
    arguments = ctx.actions.args()
    arguments.add("--graph", ctx.file.graph)
    arguments.add("--config", ctx.file.config)
    arguments.add("--cpp_class", ctx.attr.cpp_class)
    arguments.add("--entry_point", ctx.attr.entry_point)
    arguments.add("--out_header", ctx.outputs.header)
    arguments.add("--out_function_object", ctx.outputs.object)
    arguments.add_all(ctx.files.checkpoint[:1], before_each = "--checkpoint")
    arguments.add_all(["--no_cache"] + _target_flags(ctx.attr._toolchain[platform_common.ToolchainInfo], flags) + flags)
    ctx.actions.run(
        executable = ctx.executable.tool or "tfcompile-py",
        arguments = [arguments],
        inputs = [ctx.file.graph, ctx.file.config] + ctx.files.checkpoint,
        outputs = [ctx.outputs.header, ctx.outputs.object],
        mnemonic = "TfcompilePy",
        use_default_shell_env = True,
    )

_model = rule(
    implementation = _compile_model,
    attrs = {
        "graph": attr.label(allow_single_file = True, mandatory = True),
        "config": attr.label(allow_single_file = True, mandatory = True),
        "checkpoint": attr.label(allow_files = True),
        "cpp_class": attr.string(mandatory = True),
        "entry_point": attr.string(mandatory = True),
        "flags": attr.string_list(),
        "tool": attr.label(executable = True, allow_files = True, cfg = "exec"),
        "header": attr.output(mandatory = True),
        "object": attr.output(mandatory = True),
        "_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
)

def tf_library(
        name,
        graph,
        config,
        cpp_class,
        freeze_checkpoint = None,
        tfcompile_flags = None,
        tfcompile_tool = None,
        **kwargs):
    """Defines the cc_library `name`, whose header is `name`.h.

    Args:
      name: The library's name.
      graph: A GraphDef.
      config: A tf2xla.Config.
      cpp_class: The class to generate, such as "app::Model".
      freeze_checkpoint: A checkpoint's file, or a filegroup of its index and data files.
      tfcompile_flags: More flags for tfcompile-py, as a string or a list.
      tfcompile_tool: The label of the compiler. By default, tfcompile-py on the PATH.
      **kwargs: Passed to cc_library.
    """
    path = "__xla_%s__%s" % (native.package_name(), name)
    _model(
        name = "gen_" + name,
        graph = graph,
        config = config,
        checkpoint = freeze_checkpoint,
        cpp_class = cpp_class,
        entry_point = "".join([letter if letter.isalnum() else "_" for letter in path.elems()]),
        flags = [tfcompile_flags] if type(tfcompile_flags) == "string" else tfcompile_flags or [],
        tool = tfcompile_tool,
        header = name + ".h",
        object = name + ".pic.o",
        testonly = kwargs.get("testonly"),
    )
    cc_library(
        name = name,
        srcs = [name + ".pic.o"],
        hdrs = [name + ".h"],
        linkopts = kwargs.pop("linkopts", []) + ["-lm"],
        **{key: value for key, value in kwargs.items() if key not in _IGNORED}
    )
