"""The builder that code is written with, what each target needs on top of it, and the emitting of objects."""
