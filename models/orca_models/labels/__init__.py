"""Read label files and labeled directories, in all supported formats, into excerpts."""
