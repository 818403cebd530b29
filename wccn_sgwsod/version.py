"""The package's version, which its metadata is built from too."""

__version__ = "0.1.0"
