"""Protobuf without generated code: message classes built at run time, and a reader of the wire format."""
