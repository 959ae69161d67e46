"""Models from spreadsheets: read the specifications, build each prior, and write the report."""
