"""Finding and reading the config file."""

from gateway.config.loading import Config, find, load, load_with_mailbox, parse, user_config_path

__all__ = ["Config", "find", "load", "load_with_mailbox", "parse", "user_config_path"]
