"""Text files as blocks of whole lines, which several threads parse."""
