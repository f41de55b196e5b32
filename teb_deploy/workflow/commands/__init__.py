"""The commands. Each has its own module, so that none pays for another's imports."""
