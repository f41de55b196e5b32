"""What is measured on the rows before any stage trains: units, growth and limits."""
