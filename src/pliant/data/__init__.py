"""Episodes: their file, their validation and their actions."""
