"""The public calls. Each parses its arguments, runs a method, and returns the result or an explanation."""
