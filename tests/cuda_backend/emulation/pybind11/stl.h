// pybind11.h, beside this file, converts every type that the module uses.
