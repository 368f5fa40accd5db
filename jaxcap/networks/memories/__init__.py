"""The kinds of memory, behind one interface: couplings, dense memories and softmax memories."""
