import os
from functools import cache
_c = {}
def K(name, default):
    if name not in _c:
        _c[name] = _K(name, default)
    return _c[name]
def _K(name, default):
    v = os.environ.get("K_" + name)
    return default if v is None else (eval(v) if not isinstance(default, str) else v)
