"""What a command does to its folder: checkpoints around its turns, and a private copy to work in. All of it blocks."""
