"""Probes of a device, the transports that carry them, and saved profiles."""
