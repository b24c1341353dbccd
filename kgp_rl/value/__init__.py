"""The papers' family of learners: optimistic value iteration and its parts."""
