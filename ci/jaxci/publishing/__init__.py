"""Publishes what the passing records of a whole matrix name: wheels by hash, images by digest."""

from jaxci.system.errors import JaxciError


class PublishError(JaxciError):
    """A release was refused, or an index or a registry did not take it."""
