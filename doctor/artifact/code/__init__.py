"""Machine code: which CPU features its reachable instructions need. Nothing is executed."""
