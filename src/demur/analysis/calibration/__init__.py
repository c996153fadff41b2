"""A judge against people's labels, or against another judge, and the rates that people's labels give."""
