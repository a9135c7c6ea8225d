"""Station settings: the TOML file and the command-line options that override it."""
