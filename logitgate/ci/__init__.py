"""A team's deployment repository: its first files, its workflows, and a pull request's summary."""
