"""Networks, their error bounds, and the estimators that serve them."""
