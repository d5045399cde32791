"""Predict Apache TVM deployment failures before you deploy."""

__version__ = "0.1.0"
