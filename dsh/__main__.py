"""`python -m dsh`."""

from dsh.cli.entry import main

main()
