"""The networks and their training. Nothing here runs a Kaldi program."""
