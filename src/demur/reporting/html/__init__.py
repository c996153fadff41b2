"""The page that `demur report` writes and `demur view` serves.

`site` offers every figure as a named resource. A report embeds those that it needs and the server hands them out on
request; the scripts in `assets/` only lay them out.
"""
