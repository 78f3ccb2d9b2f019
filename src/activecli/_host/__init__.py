"""What is the same for every CLI: finding it, its environment, spawning it and ending its tree."""
