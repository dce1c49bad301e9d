"""Reading and writing one kind of file each."""
