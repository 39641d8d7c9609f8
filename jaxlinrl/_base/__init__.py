"""Private helpers that every layer may import: errors, numerics, parameters, memory."""
