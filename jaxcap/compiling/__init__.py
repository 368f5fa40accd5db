"""From a function to a compiled program: traced afresh, kept on disk, and within memory."""
