"""The routes for rows and status, and the connections that carry them."""
