"""The types that every layer shares: errors, shapes, minibatches and their layouts, and random generators."""
