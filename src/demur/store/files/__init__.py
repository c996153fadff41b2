"""Reading users' input files and writing their exports."""
