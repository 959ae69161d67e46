"""Row weights with minimum relative entropy that meet beliefs about the columns of a table."""
