"""The SQLite store and the clip files of a station. All SQL is in this package."""
