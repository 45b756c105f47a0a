"""The HTML page: its templates, and what fills them."""
