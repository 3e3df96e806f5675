"""StableHLO modules and `jax.export` artifacts as models."""
