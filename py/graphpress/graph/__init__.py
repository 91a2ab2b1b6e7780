"""GraphDefs: reading, writing, indexing and running them."""
