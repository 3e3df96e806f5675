import functools
import importlib.abc
import importlib.machinery
import os
import sys

# Tests plant faults in the compiler, and must not fill the user's cache either.
os.environ["TFCOMPILE_PY_CACHE"] = "off"

_PASSES = {
    "tfcompile_py.passes.rewriter": "simplify",
    "tfcompile_py.claims.claim": "claim_kernels",
    "tfcompile_py.passes.quantizing": "to_integers",
}


def _verified(run_pass):
    from tfcompile_py.ir.verifier import verify

    @functools.wraps(run_pass)
    def run_and_verify(*arguments, **keywords):
        result = run_pass(*arguments, **keywords)
        verify(getattr(result, "body", result))
        return result

    return run_and_verify


class _VerifyingImporter(importlib.abc.MetaPathFinder):
    """Wraps each pass as its module is loaded: before anything can take it by name, and only if a test needs it."""

    def find_spec(self, name, path, target=None):
        if name not in _PASSES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_wrap(module):
            execute(module)
            setattr(module, _PASSES[name], _verified(getattr(module, _PASSES[name])))

        spec.loader.exec_module = execute_and_wrap
        return spec


sys.meta_path.insert(0, _VerifyingImporter())
