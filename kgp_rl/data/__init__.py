"""What the user gives, checked, and the part of the transitions that a learner sees."""
