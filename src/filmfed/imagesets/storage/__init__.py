"""Files, archives, downloads and tables, whatever data they hold."""
