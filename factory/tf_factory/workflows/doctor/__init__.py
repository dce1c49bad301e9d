"""doctor: which build fits a machine, and why an environment fails on it."""
