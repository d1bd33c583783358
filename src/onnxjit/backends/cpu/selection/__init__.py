"""Rewrites that turn each anchor into ones that have CPU kernels. `select.Selector` applies them."""
