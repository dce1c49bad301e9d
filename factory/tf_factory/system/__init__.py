"""The machine and the network: the cache, HTTP, the solver, tools, tasks, progress and logs."""
