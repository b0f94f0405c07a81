"""UCIFastReader, which reads text tables by column position, and its binary cache."""
