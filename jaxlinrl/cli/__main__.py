"""`python -m jaxlinrl.cli`, the same as the `jaxlinrl` command."""

from jaxlinrl.cli import main

if __name__ == "__main__":
    main()
