"""One module for each target, with `source(declarations)`, which returns a program."""
