"""C text: the steps of a plan, the interface around them and the files of a project."""
