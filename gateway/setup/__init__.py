"""Getting from an install to a working connection: init, doctor, connect and service."""
