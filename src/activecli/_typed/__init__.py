"""Python types and functions as the model sees them: JSON Schemas, checked values, and tools."""
