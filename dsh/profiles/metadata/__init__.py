"""What installed packages say of themselves."""
