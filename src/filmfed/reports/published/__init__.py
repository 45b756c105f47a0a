"""The numbers that the two papers published, and which of our runs are comparable."""
