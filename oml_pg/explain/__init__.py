"""Why a model answers as it does: importance, explanations and coefficients."""
