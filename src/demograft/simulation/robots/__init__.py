"""The built-in batched tasks: Gymnasium's locomotion robots, Fetch and PointMaze."""
