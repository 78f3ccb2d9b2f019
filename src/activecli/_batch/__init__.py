"""The parts of a batch that both twins share. What blocks here is called off the loop."""
