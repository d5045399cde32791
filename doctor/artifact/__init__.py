"""File readers. They never load, run or extract what they read."""
