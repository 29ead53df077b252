"""Making each engine's known-answer test, running it on the GPU, and curing what fails it."""
