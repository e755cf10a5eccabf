"""Files and protocols that calls travel in."""
