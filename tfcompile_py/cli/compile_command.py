"""The default command: write a model's object, header and manifest."""

import sys
from pathlib import Path

import click

from tfcompile_py import pipeline
from tfcompile_py.artifacts.outputs import Outputs
from tfcompile_py.artifacts.writing import write_files
from tfcompile_py.cli.flags import PATH, code_flags, model_flags
from tfcompile_py.cli.upstream_flags import UpstreamCommand, UpstreamFlags, print_fetch_nodes, upstream_flags
from tfcompile_py.integration.depfile import render_depfile
from tfcompile_py.options import Options

_HELP = """
\b
Examples:
  tfcompile-py --config configs/gather.pbtxt --out_dir out
  tfcompile-py saved_model/ --shape tokens=1,128 --cpp_class app::Model
  tfcompile-py model.keras --target_cpu x86-64,x86-64-v3,x86-64-v4
  tfcompile-py --graph graph.pb --config graph.config.pbtxt --target_triple aarch64-linux-gnu

Compile a model to one object file and one header, which need only libc and libm. MODEL is a GraphDef, a MetaGraph, a
SavedModel, a Keras file, a .tflite file or StableHLO.

\b
Other commands, each with its own --help:
  tfcompile-py inspect MODEL      show feeds, fetches and obstacles; write a starter Config
  tfcompile-py run MODEL          run a model or a saved artifact
  tfcompile-py verify MODEL       compare the generated code with TensorFlow
  tfcompile-py bench MODEL        measure latency
  tfcompile-py aot_compile_cpu    stand in for saved_model_cli aot_compile_cpu
"""


@click.command(cls=UpstreamCommand, help=_HELP, no_args_is_help=True)
@model_flags
@click.option("--out_dir", metavar="DIR", type=PATH, help="Where the files go. Default: the current folder.")
@click.option("--name", metavar="NAME", help="The files' stem. Default: the Config's or the model's.")
@click.option("--entry_point", metavar="PREFIX", help="What every symbol starts with. Default: made from the name.")
@click.option("--cpp_class", metavar="ns::Name", help="Add a C++ class with upstream tfcompile's members.")
@click.option(
    "--shared",
    is_flag=True,
    help="Also link a shared library, with $CC or cc; for wasm32, a .wasm with an ES module, with wasm-ld.",
)
@click.option("--selftest", is_flag=True, help="Add a C function that repeats a recorded check on the target.")
@click.option("--keep_program", is_flag=True, help="Also save the program, which the numpy back end runs anywhere.")
@click.option("--depfile", metavar="FILE", type=PATH, help="List the input files, for Make or Ninja.")
@code_flags
@upstream_flags
def command(
    options: Options,
    out_dir: Path | None,
    cpp_class: str | None,
    shared: bool,
    depfile: Path | None,
    upstream: UpstreamFlags,
) -> None:
    if upstream.dump_fetch_nodes:
        print_fetch_nodes(options.config)
        return
    directory = out_dir or (None if upstream.header else Path())
    outputs = Outputs(
        directory, upstream.header, upstream.object, shared, cpp_class or None, upstream.gen_name_to_index
    )
    artifact = pipeline.build(options)
    inputs = options.input_files()
    files = upstream.placeholders(artifact) | outputs.render(artifact)
    if depfile:
        files[depfile] = render_depfile(outputs.products(artifact), inputs)
    write_files(files, inputs)
    if sys.stderr.isatty():
        click.echo(f"wrote {', '.join(map(str, files))}", err=True)
