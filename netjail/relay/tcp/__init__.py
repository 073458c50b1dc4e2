"""A TCP connection, from its held SYN to its last byte."""
