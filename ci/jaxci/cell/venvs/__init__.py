"""Interpreters, package indexes, resolutions and the environments made from them."""
