"""From an airfoil's coordinate file to its flow, pressure and forces, by a trained surrogate."""

from kan_fast.airfoil.cases import Case
from kan_fast.airfoil.dataset import generate, load_folder
from kan_fast.airfoil.reading import read
from kan_fast.airfoil.section import Airfoil, naca
from kan_fast.airfoil.surrogate import Flow, Surrogate
from kan_fast.airfoil.tables import read_table
from kan_fast.airfoil.training import train
from kan_fast.airfoil.tunnel import read_wind_tunnel
from kan_fast.airfoil.variation import variations

__all__ = [
    "Airfoil",
    "Case",
    "Flow",
    "Surrogate",
    "generate",
    "load_folder",
    "naca",
    "read",
    "read_table",
    "read_wind_tunnel",
    "train",
    "variations",
]
