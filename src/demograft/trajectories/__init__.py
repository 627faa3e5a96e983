"""The trajectory table: its schema, and streaming Parquet in and out."""
