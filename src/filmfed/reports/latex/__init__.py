"""The report for a manuscript: each table as LaTeX with booktabs, and a document of them all."""
