"""The sections of the page. Each `parts(settings)` yields its tables and charts."""
