"""What a step earns: declared, given as a function, or learned."""
