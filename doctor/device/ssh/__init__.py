"""Devices and gateways that are reached over SSH."""
