"""The command line: one module a command. It exits with 0, with 1 for an error, or with 2 for wrong usage."""

import difflib
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from tfcompile_py.errors import Error
from tfcompile_py.host.version import __version__

_MODULES = {
    "compile": "compile_command",
    "run": "run_command",
    "verify": "verify_command",
    "inspect": "inspect_command",
    "bench": "bench_command",
    "aot_compile_cpu": "aot_command",
}
_SETTINGS: dict[str, Any] = {
    "help_option_names": ["-h", "--help"],
    "max_content_width": 120,
    "token_normalize_func": lambda flag: flag.replace("-", "_"),
}


def _command(name: str) -> click.Command:
    return importlib.import_module(f"{__name__}.{_MODULES[name]}").command


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"warning: {message}", err=True)


def _refuse_misspelt_command(word: str) -> None:
    nearest = difflib.get_close_matches(word, _MODULES, n=1, cutoff=0.75)
    if nearest and word.isidentifier() and not os.path.exists(word):
        raise click.UsageError(f"{word!r} is neither a command nor a file. Did you mean {nearest[0]!r}?")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command that the first argument names. Without one, compile, as upstream's tfcompile does."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments == ["--version"]:
        click.echo(f"tfcompile-py {__version__}")
        sys.exit(0)
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    named = arguments[:1] if arguments and arguments[0] in _MODULES else []
    command = _command(named[0] if named else "compile")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            if arguments and not named:
                _refuse_misspelt_command(arguments[0])
            program = " ".join(["tfcompile-py", *named])
            status = command.main(arguments[len(named) :], program, standalone_mode=False, **_SETTINGS)
        except click.ClickException as error:
            error.show()
            status = error.exit_code
        except click.Abort:
            status = 128 + signal.SIGINT
        except (Error, OSError) as error:
            click.echo(f"error: {error}", err=True)
            status = 1
        except MemoryError:
            click.echo("error: out of memory; free some, or compile a smaller part of the model", err=True)
            status = 1
    sys.exit(status or 0)
