"""Images a second at which ScatterNet's features fill an empty cache, with one pass over a set."""

import argparse
import json
import os
import tempfile
import time

from filmfed.devices.placement import Placement
from filmfed.devices.settings import DeviceSettings
from filmfed.imagesets import DataSettings, load_dataset
from filmfed.models.backbones.backbone import load_extractor
from filmfed.models.catalog import BackboneSettings
from filmfed.models.feature_cache import CacheFiller


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_path")
    train = load_dataset(DataSettings(data_path=parser.parse_args().data_path)).train
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FILMFED_CACHE"] = cache
        extractor = load_extractor(BackboneSettings(model_type="scatternet"))
        filler = CacheFiller(extractor, Placement.detect(DeviceSettings()), None)
        started = time.perf_counter()
        filler.inputs(train, train.source, views=0)
        seconds = time.perf_counter() - started
    print(json.dumps({"images": len(train), "images_per_second": round(len(train) / seconds)}))


if __name__ == "__main__":
    main()
