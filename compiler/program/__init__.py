"""The graph as torch holds it: fx nodes, lazy weights, and how to load and run them."""
