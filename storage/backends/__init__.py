"""SQLite, JSON files and PostgreSQL, behind one interface."""
