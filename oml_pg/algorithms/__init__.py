"""One module an algorithm: its search space, and its fit as portable operators.

The modules import their libraries inside `fit`, so only pool workers pay for those imports.
"""
