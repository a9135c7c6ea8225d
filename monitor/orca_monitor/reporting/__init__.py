"""Period reports of encounters, segments and recording effort."""
