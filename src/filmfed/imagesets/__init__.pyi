from .dataset import Dataset, Images, Split
from .inspection import describe
from .loading import load_dataset
from .readers.arrays import from_arrays
from .readers.client_data import from_client_data
from .readers.registry import Reader, register_reader
from .readers.tabular.manifest import from_dataframe
from .settings import DataSettings

__all__ = [
    "DataSettings",
    "Dataset",
    "Images",
    "Reader",
    "Split",
    "describe",
    "from_arrays",
    "from_client_data",
    "from_dataframe",
    "load_dataset",
    "register_reader",
]
