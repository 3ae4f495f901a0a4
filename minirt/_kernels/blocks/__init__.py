"""A depthwise layer and the layers around it, as one step."""
