"""Read a graph or a library function as nested regions, with TF1's frames and Switch/Merge pairs made explicit."""
