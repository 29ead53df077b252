"""The passes that take an exported graph to one that the converters take."""
