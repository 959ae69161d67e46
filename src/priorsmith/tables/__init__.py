"""Tables of named columns: data frames in memory, and CSV, xlsx and Parquet files."""
