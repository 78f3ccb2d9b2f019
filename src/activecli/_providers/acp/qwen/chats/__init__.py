"""The sessions that Qwen Code has stored."""
