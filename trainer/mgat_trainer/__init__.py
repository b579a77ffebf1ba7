"""Split, fit, evaluate, gate, publish and schedule."""
