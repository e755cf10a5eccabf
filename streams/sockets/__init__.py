"""WebSockets: which of a socket's messages make up each call."""
