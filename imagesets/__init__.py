"""Readers of image data, client partitions, few-shot draws and augmentation."""

from typing import TYPE_CHECKING

from filmfed.exports import lazy

if TYPE_CHECKING:
    from filmfed.imagesets.arrays import from_arrays
    from filmfed.imagesets.client_data import from_client_data
    from filmfed.imagesets.dataset import Dataset, Split
    from filmfed.imagesets.loading import load_dataset
    from filmfed.imagesets.settings import DataSettings

__all__ = ["DataSettings", "Dataset", "Split", "from_arrays", "from_client_data", "load_dataset"]

__getattr__ = lazy(
    __name__,
    arrays=["from_arrays"],
    client_data=["from_client_data"],
    dataset=["Dataset", "Split"],
    loading=["load_dataset"],
    settings=["DataSettings"],
)
