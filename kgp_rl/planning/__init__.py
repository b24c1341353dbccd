"""The backward pass and its parts."""
