"""A portable model as SQL, and scoring in bulk."""
