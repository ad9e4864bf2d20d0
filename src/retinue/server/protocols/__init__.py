"""Other people's protocols. Each only translates requests into calls on Access, and events into its own frames."""
