"""Turns a document into text for people to read.

`document` defines the blocks that a document is made of. `terminal`, `markdown`, `html` and `svg`
each write one format. A block holds plain text, which often comes from users' files, so each writer
escapes all of it and none of it can act as markup.
"""
