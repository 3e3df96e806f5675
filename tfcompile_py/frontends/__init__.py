"""Model files and objects -> Program."""
