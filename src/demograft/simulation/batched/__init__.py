"""The batched back end: MuJoCo tasks as functions of arrays, stepped on threads."""
