"""A job from its config to its artifacts: plan, compile, loop, save."""
