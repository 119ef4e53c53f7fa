"""RMS normalisation as a native XLA FFI extension for the CPU platform."""

from jaxci_example._rms_norm import rms_norm

__all__ = ["rms_norm"]
