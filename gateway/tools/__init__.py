"""The tools, a module for each family, and the dispatcher that every call goes through."""
