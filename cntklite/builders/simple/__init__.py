"""SimpleNetworkBuilder, which makes standard networks from a list of layer sizes."""
