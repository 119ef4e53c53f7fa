"""Wheels: built, picked or released; audited; and checked to belong together."""
