"""One database for all plugins: SQLite or PostgreSQL behind one transaction interface."""
