"""What every proxy here shares: addresses, routing, access, TLS and HTTP/1.1."""
