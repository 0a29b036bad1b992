"""Finding and reading the config file."""

from gateway.config.loading import Config, find, load, parse, user_config_path

__all__ = ["Config", "find", "load", "parse", "user_config_path"]
