"""What the training commands do, as functions: from data and references to stored results."""
