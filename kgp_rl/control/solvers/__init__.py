"""The solvers of a `Problem`. `base` says what one must do, and `registry` names them."""
