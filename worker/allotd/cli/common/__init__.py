"""What the commands share: options, files, printing, and loading a pool to look at."""
