"""A scratch TensorFlow graph in which every static shape and constant is known, and the way back to a GraphDef."""
