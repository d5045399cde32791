"""ELF libraries and objects."""
