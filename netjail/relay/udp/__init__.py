"""UDP, and QUIC by name. Only a jail that may send UDP loads this.

An *association* is all that passes between one socket in the jail and one destination. It is
admitted once, as a connection is. Its *client* is that socket, as the relay can reach it.
"""
