"""The mitmproxy side: tees responses to the database writer."""
