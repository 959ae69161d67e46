"""Live objects. Each module imports its framework, so it is itself imported only on demand."""
