"""`bisect`: from a red run to the commit, release, setting or image that made it so."""
