"""Goal tasks: Gymnasium-Robotics' on the batched path, and what a learner may ask of any."""
