"""What decides: queue order, placement, preemption and explanations."""
