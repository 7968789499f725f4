"""Feature networks, distances, and the protocol that makes them scores."""
