"""Compile and run. TVM is imported only by the scripts that a child process serves."""
