"""Where work runs: placement, compiled programs, and the feeds that bring data to a device."""
