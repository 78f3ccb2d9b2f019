"""Programs that do the same job: send each prompt of a `Meter`, and count the deltas and text that come back."""
