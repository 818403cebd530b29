"""Commands: their messages and exit codes. The top-level `wsod` module parses the arguments."""
