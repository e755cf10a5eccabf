"""SQLite storage: schema, writer and queries."""
