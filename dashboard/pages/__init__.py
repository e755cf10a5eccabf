"""One module a page. Each `build` asks the database, and returns what its template shows."""
