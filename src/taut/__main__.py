"""`python -m taut` is the `taut` command."""

from taut.cli import main

main()
