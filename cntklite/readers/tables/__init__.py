"""Text tables: finding their separator and first row, and parsing their columns."""
