"""The portable model: operators, their arrays and their array evaluation."""
