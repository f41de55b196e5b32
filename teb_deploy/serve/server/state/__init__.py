"""The state folder, from which a restarted server carries on."""
