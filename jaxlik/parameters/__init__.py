"""Parameter specs, their transforms and links, and the flat vector that holds them."""
