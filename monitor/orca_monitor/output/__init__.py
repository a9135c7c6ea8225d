"""Result serialization: typed records, text formats and output files."""
