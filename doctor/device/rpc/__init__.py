"""A small client for TVM's RPC protocol, made for probing without harming the server."""
