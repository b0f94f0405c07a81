"""The base classes of readers and deserializers, and the handling of labels that they share."""
