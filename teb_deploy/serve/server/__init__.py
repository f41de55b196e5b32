"""The streaming server: many monitored streams of a few models, over HTTP and WebSockets."""
