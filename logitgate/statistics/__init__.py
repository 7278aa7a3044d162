"""The statistical methods. They work on numbers, and read no file and call no server."""
