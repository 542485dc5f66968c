"""Three real brokers under seeded faults, with real clients and a check of all that they saw. See docs/faults.md."""
