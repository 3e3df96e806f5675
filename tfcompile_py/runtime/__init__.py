"""Load and call a compiled model. Nothing here imports TensorFlow."""
