"""Coverage-guided fuzzing of the parsers. Run it with scripts/fuzz."""
