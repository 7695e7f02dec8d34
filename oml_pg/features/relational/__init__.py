"""Point-in-time features over related tables: their definitions, their choice and their SQL."""
