"""Projects: params.yaml, init, the DVC graph, worktrees and reproducing a commit."""
