"""The release, kept apart from the package's root so that any stage may read it."""

__version__ = "0.1.0"
