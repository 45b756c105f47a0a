"""`auto`, which chooses the flags that a user leaves open, from public facts alone."""
