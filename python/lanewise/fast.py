"""The hardware's approximations, which trade a stated error for speed.

Of f64, each is the ordinary function.
"""

from lanewise import _native

__all__ = ["divide", "exp", "exp2", "sigmoid", "tanh"]

exp = _native._fast_exp
exp2 = _native._fast_exp2
tanh = _native._fast_tanh
sigmoid = _native._fast_sigmoid
divide = _native._fast_divide
