"""Which programs one object holds, and why that is right."""
