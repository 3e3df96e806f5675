"""The process that the compiler runs in: its terminal and its environment."""
