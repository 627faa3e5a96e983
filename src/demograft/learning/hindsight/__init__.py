"""Hindsight replay: the sampler that relabels goals, and the rewards and priorities around it."""
