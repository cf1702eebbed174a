"""Classical solutions of the built-in problems, and the error measured against them."""
