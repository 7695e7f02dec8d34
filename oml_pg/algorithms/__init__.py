"""One module for each family of algorithms: search spaces, and fits as portable operators.

The modules import their libraries inside `fit`, so only pool workers pay for those imports.
"""
