"""The sessions that Gemini CLI has stored. It has no safe command for them, so this works on their files."""
