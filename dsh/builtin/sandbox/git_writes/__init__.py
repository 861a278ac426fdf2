"""Let a confined command write git's data, but nothing that makes git run a program."""
