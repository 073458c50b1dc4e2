"""TLS termination and secrets. Imported only when a policy asks for them."""
