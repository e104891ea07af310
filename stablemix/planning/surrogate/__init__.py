"""The poster's convex surrogate, in its state form and its lifted form."""
