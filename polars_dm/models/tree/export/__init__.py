"""A fitted tree as conditions, tables, SQL, text and charts."""
