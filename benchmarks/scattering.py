"""Images a second at which ScatterNet's features fill an empty cache, with one pass over a set."""

import argparse
import json
import os
import tempfile
import time

from filmfed.centralized import ProbeConfig
from filmfed.devices.placement import Placement
from filmfed.imagesets.loading import load_dataset
from filmfed.models.backbones.backbone import load_extractor
from filmfed.models.feature_cache import CacheFiller


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_path")
    config = ProbeConfig(data_path=parser.parse_args().data_path, model_type="scatternet")
    train = load_dataset(config).train
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FILMFED_CACHE"] = cache
        filler = CacheFiller(load_extractor(config), Placement.detect(config), None)
        started = time.perf_counter()
        filler.inputs(train, train.source, views=0)
        seconds = time.perf_counter() - started
    print(json.dumps({"images": len(train), "images_per_second": round(len(train) / seconds)}))


if __name__ == "__main__":
    main()
