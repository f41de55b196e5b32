"""Running an exported model: the runtime, streams and the monitor."""
