"""The command line: the launcher, and one absl binary a command. Nothing here is public."""
