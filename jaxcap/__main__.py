"""`python -m jaxcap`."""

from jaxcap.cli import command

if __name__ == "__main__":
    command()
