"""What the benchmark and the soak test are made of. Everything stays on loopback."""
