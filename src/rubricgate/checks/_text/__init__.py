"""How checks read text: characters and words, Markdown, figures, outputs and sources."""
