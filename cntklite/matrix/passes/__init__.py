"""The passes that rewrite a recorded Program before a backend runs it."""
