"""Listing, reading and searching a project's files, and the policy that every path passes."""
