"""What is known of a method without importing torch: its options, recipes and requirements."""
