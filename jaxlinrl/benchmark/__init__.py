"""What `jaxlinrl bench` measures on the user's device. Not part of the public Python API."""
