"""The pretrained `series-prior`: its made-up series, and its training on them."""
