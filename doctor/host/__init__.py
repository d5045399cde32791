"""The build machine's probe."""
