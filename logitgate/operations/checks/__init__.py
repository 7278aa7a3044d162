"""The checks that `doctor` runs. Each takes a `Deploy` and yields `CheckResult`s."""
