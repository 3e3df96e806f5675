"""Check the interpreter and the native code against TensorFlow, and find the first node at which they part.

`trials` chooses the calls, `checker` makes and compares them, `locate` and `bisection` look for the node at fault, and
`rounding` tells rounding from bugs. `streams` joins the calls of a streamed model.
"""

from tfcompile_py.verification.checker import verify
from tfcompile_py.verification.report import Comparison, Diagnosis, Report

__all__ = ["Comparison", "Diagnosis", "Report", "verify"]
