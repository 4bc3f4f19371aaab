"""Records jobs that run on XLA: its profiler's session, and their steps."""
