"""From the transitions so far to a `Model`, at a cost that stops growing with them."""
