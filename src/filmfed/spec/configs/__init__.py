"""The flat configs, whose fields are the flags. They are the way into the library."""
