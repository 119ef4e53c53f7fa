"""Settings: declared once, read from the project, env files and the environment."""
