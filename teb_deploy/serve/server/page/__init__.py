"""The live page: its files, and the route that it polls."""
