"""What the tasks with centres share: their model in `clustering`, and the `search` for them."""
