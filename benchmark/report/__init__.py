"""Boards and results for the terminal, and as Markdown, LaTeX, HTML and figures."""
