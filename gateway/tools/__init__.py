"""The tools, a module for each family, and the door that every call goes through."""
