"""The `odonet` command. Each subcommand imports its slow or optional dependencies when it runs."""
