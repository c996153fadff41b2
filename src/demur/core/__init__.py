"""Types, protocols, options and errors, which every other package builds on."""
