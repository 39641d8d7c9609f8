"""A sweep's files and datasets: their names, their formats, and reading and writing them."""
