"""The projections: a module for each, with its tables, its update and its queries.

They are disposable, since every row comes from the log. `gateway.store.index` puts them together.
"""
