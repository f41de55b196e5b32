"""Second step: from a file of any format to a raw table, whose cells are not interpreted yet."""
