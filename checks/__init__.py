"""The built-in faults and their checks, one topic a module. See docs/writing-a-check.md."""
