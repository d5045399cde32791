"""The `tvm-doctor` command."""
