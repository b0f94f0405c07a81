"""Reads tables by the names of their columns: CSV, Parquet, spreadsheets and frames."""
