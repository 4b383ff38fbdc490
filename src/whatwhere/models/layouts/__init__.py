"""The layout model: which objects a scene holds, where they go, and what a caption may say about them."""
